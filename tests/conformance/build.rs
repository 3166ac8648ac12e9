//! Tells the cases whether the kernel has a system queue, and budgets.

fn main() {
    println!("cargo::rerun-if-env-changed=EMB_PROFILE");
    println!("cargo::rustc-check-cfg=cfg(emb_system_queue)");
    if !std::env::var("EMB_PROFILE").is_ok_and(|profile| profile == "tiny") {
        println!("cargo::rustc-cfg=emb_system_queue");
    }

    println!("cargo::rerun-if-env-changed=EMB_BUDGETS");
    println!("cargo::rustc-check-cfg=cfg(emb_budgets)");
    let is = |name, value| std::env::var(name).is_ok_and(|it| it == value);
    let by_default = !is("CARGO_CFG_TARGET_OS", "none") && !is("EMB_PROFILE", "tiny");
    if is("EMB_BUDGETS", "1") || by_default && !is("EMB_BUDGETS", "0") {
        println!("cargo::rustc-cfg=emb_budgets");
    }
}
