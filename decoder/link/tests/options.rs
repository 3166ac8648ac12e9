//! What users type.

use clap::Parser;
use emb_link::{LinkArgs, LinkError, ProbeArgs};
use emb_trace_format::Classes;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    link: LinkArgs,
}

pub fn parse(arguments: &[&str]) -> Result<LinkArgs, clap::Error> {
    Command::try_parse_from(["embtop"].iter().chain(arguments)).map(|command| command.link)
}

fn refusal(chip: &str, probe: &str) -> LinkError {
    ProbeArgs::new(chip, probe).attach().err().unwrap()
}

#[test]
fn a_mistyped_chip_gets_suggestions() {
    let typos = [
        ("nrf52480", "nRF52840_xxAA"),
        ("STM32F411CEU6-blackpill", "STM32F411CE"),
        ("rp2004", "RP2040"),
        ("cortexm4", "Cortex-M4"),
        ("toaster", "probe-rs chip list"),
        ("esp32c3-é", ""),
    ];
    for (typed, suggestion) in typos {
        let error = refusal(typed, "unused");
        assert!(
            error.cause.contains(typed) && error.advice.contains(suggestion),
            "{error}"
        );
        assert_eq!(error.to_string().lines().count(), 2);
    }
    assert!(refusal("", "unused").advice.contains("--chip"));
}

#[test]
fn a_bad_selector_and_a_board_that_is_gone_are_explained() {
    assert!(refusal("Cortex-M3", "stlink").advice.contains("VID:PID"));
    let gone = format!(
        "20b7:9db1:unix:{}/no-such-board",
        env!("CARGO_TARGET_TMPDIR")
    );
    assert!(refusal("Cortex-M3", &gone).advice.contains("cargo board"));
}

#[test]
fn classes_are_listed_by_name() {
    let classes = |list| parse(&["--classes", list]).map(|link| link.classes.unwrap());
    assert_eq!(
        classes("Work, notify").unwrap(),
        Classes::WORK | Classes::NOTIFY
    );
    assert_eq!(classes("all").unwrap(), Classes::ALL);
    assert!(
        classes("wrok")
            .unwrap_err()
            .to_string()
            .contains("choose from thread, interrupt")
    );
}

#[test]
fn options_that_a_link_cannot_honour_are_refused() {
    for option in ["--flash", "--reset", "--classes=work", "--serial=COM3"] {
        assert!(
            parse(&["--tcp=localhost:9091", option]).is_err(),
            "{option}"
        );
    }
    assert!(parse(&["--speed=0"]).is_err() && parse(&["--baud=0"]).is_err());
}
