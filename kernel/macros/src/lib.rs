//! The kernel's attributes, which must live in a crate of their own.
#![forbid(unsafe_code)]

mod gate;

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

/// For the kernel's own use: marks a function as a system call, and says what its caller needs for
/// each object, as in `#[gate(self = BIND, thread = NOTIFY)]`. Other profiles see it unchanged.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn gate(needs: TokenStream, function: TokenStream) -> TokenStream {
    gate::expand(needs.into(), function.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
