//! Tells the cases whether the kernel has a system queue.

fn main() {
    println!("cargo::rerun-if-env-changed=EMB_PROFILE");
    println!("cargo::rustc-check-cfg=cfg(emb_system_queue)");
    if !std::env::var("EMB_PROFILE").is_ok_and(|profile| profile == "tiny") {
        println!("cargo::rustc-cfg=emb_system_queue");
    }
}
