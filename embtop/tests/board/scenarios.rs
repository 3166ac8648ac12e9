//! `cargo board SCENARIO`, watched with the line that it prints.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use emb_board::repository;
use emb_decoder::capture::Reader;
use emb_decoder::lint::{Lint, Lints};
use emb_decoder::model::{Model, Observer, Thread};
use emb_decoder::who::Who;
use emb_decoder::why::{Part, PartKind, Why};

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

#[test]
fn four_partitions_are_told_apart_and_only_the_guilty_are_blamed() {
    let (_board, mut watch) = cargo_board("partitions");
    watch.wait("a fault, a flood and a missed deadline", |watch| {
        let ((why, who), model) = analyse::<(Why, Who)>(watch)?;
        let worst = why.worst_starts(&model, |_| true).into_iter().next()?;
        let is_held = |part: &Part| {
            (part.kind, &*part.name) == (PartKind::BudgetSuspension, "network::QUEUE")
        };
        let has_missed = |(_, thread): (_, &Thread)| thread.protection.misses.total() > 0;
        let has_faulted = (who.report(&model).iter())
            .any(|bit| bit.name.as_deref() == Some("K_FAULT") && bit.sets > 0);
        (worst.parts.iter().any(is_held)
            && model.threads().iter().any(has_missed)
            && has_faulted
            && model.is_complete())
        .then_some(())
    });
    watch.quit().assert_undamaged();

    let ((lints, who), model) = analyse::<(Lints, Who)>(&watch).unwrap();
    assert_eq!(model.health().contradictions, 0);
    let findings = lints.findings(&model);
    let blamed = |lint| {
        let found = findings.iter().filter(|finding| finding.lint == lint);
        found.map(|it| it.subject.as_str()).collect::<Vec<_>>()
    };
    assert_eq!(blamed(Lint::PartitionFault), ["system::SENSOR"]);
    assert_eq!(blamed(Lint::BudgetOverrun), ["network::QUEUE"]);
    assert_eq!(blamed(Lint::DeadlineMiss), ["logger::WRITER"]);
    assert!(blamed(Lint::DeniedCall).contains(&"system::NETWORK"));
    let bits = who.report(&model);
    let reading = bits.iter().find(|bit| bit.thread == "control::LOOP");
    let setter = &reading.unwrap().setters[0];
    assert_eq!(
        (setter.context, setter.partition),
        (Some("sensor::ADC.filter"), Some("system::SENSOR"))
    );
    assert!(
        watch
            .output()
            .contains("touching control::GAIN, in sensor::calibrate")
    );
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
