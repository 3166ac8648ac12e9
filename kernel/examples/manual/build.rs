//! Borrows the stm32f4 example's `memory.x`.

fn main() {
    println!(
        "cargo::rustc-link-search={}/../stm32f4",
        env!("CARGO_MANIFEST_DIR")
    );
}
