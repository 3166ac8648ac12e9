//! `cargo board SCENARIO`, watched with the line that it prints.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use emb_board::repository;
use emb_decoder::capture::Reader;
use emb_decoder::lint::Lints;
use emb_decoder::model::{Model, Observer};
use emb_decoder::who::Who;

use super::rig::{Process, Watch, embtop};

const SECOND_NS: u64 = 1_000_000_000;

fn cargo_board(scenario: &str) -> (Process, Watch) {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(repository()).args(["board", scenario]);
    let mut board = Process(
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let mut line = String::new();
    BufReader::new(board.0.stdout.take().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert!(
        line.starts_with("embtop /"),
        "`cargo board {scenario}` printed {line:?}"
    );

    // The line is for a shell, which finds embtop on its path.
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        &format!(r#"exec "$0"{} "$@""#, line["embtop".len()..].trim_end()),
    ]);
    (board, Watch::start(shell.arg(embtop().get_program())))
}

fn analyse<A: Observer + Default>(watch: &Watch) -> Option<(A, Model)> {
    let mut analysis = A::default();
    let session = Reader::open(&watch.capture(), None)
        .ok()?
        .read_all(&mut analysis)
        .ok()?;
    Some((analysis, session.model().clone()))
}

/// `file:line` of the only line of the scenario that holds `code`.
fn site(code: &str) -> String {
    let source = include_str!("../../../kernel/scenarios/src/uart.rs");
    let index = source.lines().position(|line| line.contains(code));
    format!("uart.rs:{}", index.unwrap() + 1)
}

#[test]
fn uart_is_recorded_whole_and_who_names_each_setter_with_no_elf() {
    let (mut board, mut watch) = cargo_board("uart");
    let joined = watch
        .until("the present", |seen| seen.model.is_complete())
        .model
        .now();
    watch.until("a second of it", |seen| {
        seen.model.now() > joined + SECOND_NS
    });
    let seen = watch.quit();
    seen.assert_undamaged();
    assert_eq!((seen.health().boots, seen.health().lost), (1, 0));
    assert!(
        seen.story
            .logs
            .iter()
            .any(|(text, _)| text.ends_with("chunks received"))
    );
    assert!(
        watch.output().contains("STORAGE_QUEUE"),
        "{}",
        watch.output()
    );
    assert!(board.signal("TERM").success());

    let (who, model) = analyse::<Who>(&watch).unwrap();
    let report = who.report(&model);
    for (bit, context, via, code) in [
        ("RX_ERROR", "UART0", None, "APP.notify(RX_ERROR)"),
        (
            "COMMAND",
            "uart::DRIVER.rx_work",
            None,
            "APP.notify(COMMAND)",
        ),
        (
            "FRAME_READY",
            "uart::DRIVER.rx_work",
            Some("uart::DRIVER.frames"),
            "frames.give()",
        ),
    ] {
        let found = report
            .iter()
            .find(|found| found.name.as_deref() == Some(bit))
            .unwrap();
        let [setter] = &found.setters[..] else {
            panic!("{found:#?}")
        };
        assert_eq!((setter.context, setter.via), (Some(context), via));
        assert!(
            setter.site.as_ref().unwrap().ends_with(&site(code)),
            "{setter:?}"
        );
    }
}

/// However late embtop joins, it reports what is wrong.
fn shows_its_fault(name: &str) {
    let lint = emb_scenarios::find(name).unwrap().lint.unwrap();
    let (_board, mut watch) = cargo_board(name);
    watch.wait(lint, |watch| {
        let (lints, model) = analyse::<Lints>(watch)?;
        lints
            .findings(&model)
            .iter()
            .any(|finding| finding.lint.to_string() == lint)
            .then_some(())
    });
    watch.quit().assert_undamaged();
    assert!(watch.output().contains(lint), "{}", watch.output());
}

macro_rules! scenarios {
    ($($test:ident)+) => {$(
        #[test]
        fn $test() {
            shows_its_fault(&stringify!($test).replace('_', "-"));
        }
    )+};
}

scenarios!(stale_bit blocked_queue slow_handler undrained inversion overload crash);
