//! Runs on the sim port, so that a kernel of another configuration can be tested.
//!
//! `simulate` prints a line for each case of the suite, as the firmware does. `simulate DEPTH`
//! explores each scenario with up to that many actions, and stops at the first that fails. A
//! scenario's name may follow.

use std::process::ExitCode;

use emb_conformance::{cases, explorer, sim};

fn main() -> ExitCode {
    let Some(depth) = std::env::args().nth(1) else {
        for case in cases() {
            let word = if sim::run(&case, |_| ()).is_ok() {
                "passed"
            } else {
                "FAILED"
            };
            println!("{word} {}::{}", case.subject, case.name);
        }
        return ExitCode::SUCCESS;
    };
    let Ok(depth) = depth.parse() else {
        eprintln!("usage: simulate [DEPTH [SCENARIO]]");
        return ExitCode::from(2);
    };
    let only = std::env::args().nth(2);
    for scenario in explorer::SCENARIOS
        .iter()
        .filter(|scenario| only.as_ref().is_none_or(|only| only == scenario.name))
    {
        match scenario.explore(depth) {
            Ok(count) => println!("passed {} {count}", scenario.name),
            Err(schedule) => {
                println!("FAILED {} with (step, action) {schedule:?}", scenario.name);
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}
