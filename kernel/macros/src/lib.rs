//! An attribute must live in a crate of its own. This one only forwards to a macro in the kernel.
#![forbid(unsafe_code)]

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

/// Declares the handler of the interrupt with this function's name.
///
/// As with cortex-m-rt's attribute, the device's `interrupt` enumeration must be in scope. The
/// handler is timed even on a core that cannot move its vector table, such as the Cortex-M0.
/// On the sim port it is a plain function, to give to a `sim::Interrupt`.
#[proc_macro_attribute]
pub fn interrupt(_arguments: TokenStream, function: TokenStream) -> TokenStream {
    let mut call: TokenStream = "::emb::__interrupt!"
        .parse()
        .expect("the text is a macro's path");
    call.extend([TokenTree::Group(Group::new(Delimiter::Brace, function))]);
    call
}
