//! Makes one of the kernel's functions a system call.
//!
//! In the isolated profile the function becomes four. Its *stub* keeps the name, and traps if the
//! caller is unprivileged. *Served* takes the trap and validates each argument. *Trusted* takes a
//! privileged call and finds the twins. Both end in the *body*, which is the function as written.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Error, ExprAssign, FnArg, Ident, ItemFn, Pat, Result, ReturnType, Token, Type};

/// One parameter other than the call site.
struct Parameter {
    /// `self`, or the name in the signature.
    name: TokenStream,
    /// How the body declares it.
    declaration: TokenStream,
    /// How the stub makes that of what it was given.
    value: TokenStream,
    need: TokenStream,
}

pub fn expand(needs: TokenStream, function: TokenStream) -> Result<TokenStream> {
    let needs = Punctuated::<ExprAssign, Token![,]>::parse_terminated.parse2(needs)?;
    let ItemFn {
        attrs,
        vis,
        mut sig,
        block,
    } = syn::parse2(function.clone())?;
    let is_site = |input: &FnArg| matches!(input, FnArg::Typed(it) if text(&it.ty) == "Site");
    let site =
        (!sig.inputs.iter().any(is_site)).then(|| quote!(let site = crate::trace::Site::caller();));
    let parameters: Vec<_> = (sig.inputs.iter_mut().enumerate())
        .filter(|(_, input)| !is_site(input))
        .map(|(index, input)| parameter(index, input, &needs))
        .collect();
    if let Some(stray) = (needs.iter()).find(|need| {
        !parameters
            .iter()
            .any(|it| text(&it.name) == text(&need.left))
    }) {
        return Err(Error::new_spanned(stray, "there is no such parameter"));
    }

    let [body, trusted, served] =
        ["body", "trusted", "served"].map(|role| format_ident!("{}_{role}", sig.ident));
    let answer = match &sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, answer) => answer.to_token_stream(),
    };
    let column = |pick: fn(&Parameter) -> &TokenStream| parameters.iter().map(pick).collect();
    let [names, declarations, values, needs]: [Vec<_>; 4] = [
        column(|it| &it.name),
        column(|it| &it.declaration),
        column(|it| &it.value),
        column(|it| &it.need),
    ];
    let scope = sig.receiver().map(|_| quote!(Self::));
    let block = with_site(block.to_token_stream());
    let gate = quote!(crate::partition::gate);
    let helpers = quote! {
        #[cfg(emb_isolated)]
        #[allow(unused_variables, unused_braces, clippy::redundant_locals, clippy::useless_conversion)]
        #[allow(clippy::unused_unit, clippy::too_many_arguments)]
        fn #body(#(#declarations,)* site: crate::trace::Site) -> #answer #block

        #[cfg(emb_isolated)]
        #[allow(clippy::unused_unit, clippy::too_many_arguments)]
        #[inline(never)]
        fn #trusted(#(#declarations,)* site: crate::trace::Site) -> #answer {
            #gate::Answer::or_refused(site, || Ok(#scope #body(
                #(#gate::Argument::trusted(#names, #needs.answering::<#answer>(), site)?,)* site
            )))
        }

        #[cfg(emb_isolated)]
        extern "C" fn #served(
            registers: &#gate::Registers,
            thread: &'static crate::Thread,
            partition: &'static crate::partition::Partition,
        ) {
            #gate::Request::serve(registers, &crate::Context::new(thread), partition, |request| {
                Ok(#scope #body(
                    #(#gate::Argument::take(request, #needs.answering::<#answer>())?,)* request.site
                ))
            });
        }
    };
    // A method's helpers are methods, so that they can name `Self`.
    let (beside, within) = match scope {
        Some(_) => (Some(helpers), None),
        None => (None, Some(helpers)),
    };
    let attrs = attrs.iter().filter(|it| it.path().is_ident("doc"));
    let section = format!(".emb_calls.{}", sig.ident);
    Ok(quote! {
        #[cfg(not(emb_isolated))]
        #function

        #[cfg(emb_isolated)]
        #(#attrs)*
        #[allow(clippy::useless_conversion)]
        #[track_caller]
        #vis #sig {
            #within
            #site
            if !crate::port::is_unprivileged() {
                return #scope #trusted(#(#values,)* site);
            }
            #gate::call(crate::port::call_entry!(#section, #scope #served), site, |_words| {
                #(#gate::Argument::put(#values, _words);)*
            })
        }

        #beside
    })
}

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string().replace(' ', "")
}

fn parameter(
    index: usize,
    input: &mut FnArg,
    needs: &Punctuated<ExprAssign, Token![,]>,
) -> Parameter {
    let (name, declaration, value) = match input {
        FnArg::Receiver(it) => {
            let name = it.self_token.to_token_stream();
            (name.clone(), it.to_token_stream(), name)
        }
        FnArg::Typed(it) => {
            if let Pat::Wild(_) = *it.pat {
                let name: Ident = format_ident!("unnamed_{index}");
                *it.pat = Pat::Verbatim(name.to_token_stream());
            }
            let (name, written) = (it.pat.to_token_stream(), &it.ty);
            match (&**written, text(written).as_str()) {
                (Type::ImplTrait(_), "implBuffer") => {
                    let view = quote!(crate::partition::gate::View);
                    (name.clone(), quote!(#name: #view), quote!(#view::of(#name)))
                }
                (Type::ImplTrait(_), _) => (
                    name.clone(),
                    quote!(#name: crate::time::Timeout),
                    quote!(Into::<crate::time::Timeout>::into(#name)),
                ),
                _ => (name.clone(), quote!(#name: #written), name),
            }
        }
    };
    let need = (needs.iter().find(|need| text(&need.left) == text(&name)))
        .map_or(quote!(NOTHING), |need| need.right.to_token_stream());
    Parameter {
        name,
        declaration,
        value,
        need: quote!(({ use crate::partition::needs::*; #need })),
    }
}

/// Replaces each `Site::caller()` by `site`, since the body's caller is no longer the application.
fn with_site(tokens: TokenStream) -> TokenStream {
    const CALL: &str = "Site::caller()";
    const TOKENS: usize = 5;
    let mut output: Vec<TokenTree> = Vec::new();
    for token in tokens {
        output.push(match token {
            TokenTree::Group(group) => {
                let mut inner = Group::new(group.delimiter(), with_site(group.stream()));
                inner.set_span(group.span());
                inner.into()
            }
            other => other,
        });
        let start = output.len().saturating_sub(TOKENS);
        if output[start..].iter().map(text).collect::<String>() == CALL {
            output.splice(start.., quote!(site));
        }
    }
    output.into_iter().collect()
}
