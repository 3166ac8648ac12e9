//! Passes the linker its scripts and flags.

fn main() {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg-bins=-Tlink.x");
    println!("cargo::rustc-link-arg-bins=-Tdefmt.x");
    // Otherwise discarded code is described at address 0, and where flash starts there, GDB believes it.
    for section in ["info", "line", "frame", "aranges"] {
        println!("cargo::rustc-link-arg-bins=-zdead-reloc-in-nonalloc=.debug_{section}=0xffffffff");
    }
    println!("cargo::rerun-if-changed=memory.x");
}
