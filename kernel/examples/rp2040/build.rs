//! Shows the linker this board's `memory.x`, and the script that places the second-stage bootloader.

fn main() {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=memory.x");
    println!("cargo::rustc-link-arg=-Tlink-rp.x");
}
