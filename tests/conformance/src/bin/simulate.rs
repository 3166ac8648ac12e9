//! Runs the suite on the sim port, so that a kernel of another configuration can be tested.
//! It prints a line for each case, as the firmware does.

fn main() {
    for case in emb_conformance::cases() {
        let word = if emb_conformance::sim::run(&case, |_| ()).is_ok() { "passed" } else { "FAILED" };
        println!("{word} {}::{}", case.subject, case.name);
    }
}
