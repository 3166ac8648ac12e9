//! Tells the recorder whether the target has the instructions that its assembly needs.

fn main() {
    let target = std::env::var("TARGET").expect("cargo sets TARGET");
    println!("cargo::rustc-check-cfg=cfg(thumb2)");
    if ["thumbv7m", "thumbv7em", "thumbv8m.main"]
        .iter()
        .any(|core| target.starts_with(core))
    {
        println!("cargo::rustc-cfg=thumb2");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
