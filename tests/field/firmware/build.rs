//! Gives each binary its `memory.x`.

fn main() {
    let memory = concat!(env!("CARGO_MANIFEST_DIR"), "/memory");
    for (binary, layout) in [
        ("bootloader", "bootloader"),
        ("build-a", "slot-a"),
        ("build-b", "slot-b"),
        ("eeprom", "plain"),
        ("few-priorities", "plain"),
        ("long-handler", "plain"),
        ("own-handlers", "plain"),
        ("sleepy", "plain"),
    ] {
        println!("cargo::rustc-link-arg-bin={binary}=-L");
        println!("cargo::rustc-link-arg-bin={binary}={memory}/{layout}");
    }
    println!("cargo::rustc-link-search={memory}");
    println!("cargo::rustc-link-arg=-Tlink.x");
    println!("cargo::rustc-link-arg=-Tdefmt.x");
    println!("cargo::rerun-if-changed=memory");
}
