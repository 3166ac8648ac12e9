//! `check` and `diff`.

use emb::prelude::*;
use emb::sim::{Sim, busy};
use emb_decoder::check::{Budget, Tripwire};
use emb_decoder::figure::{Kind, Metric, Rank};
use emb_trace_format::Classes;
use serde_json::{Value, json};

use crate::script::{self, Script};
use crate::simulated::{Recording, scenario};
use crate::support::{Run, embtrace, record};

const FIXTURE: &str = include_str!("fixtures/budgets-v1.toml");
const FIXTURE_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/budgets-v1.toml"
);

static AHEAD: Work = Work::new(|_| busy(AHEAD_US.get().micros()));
static BEHIND: Work = Work::new(|_| busy(100.micros()));
static CLOCK: Timer = Timer::in_interrupt(|| {
    SYSTEM_QUEUE.submit(&AHEAD).unwrap();
    SYSTEM_QUEUE.submit(&BEHIND).unwrap();
});
thread_local! {
    static AHEAD_US: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

/// Ten times, 10 ms apart, `BEHIND` waits for `AHEAD` and then takes 100 us.
fn workload(ahead_us: u32, classes: Classes) -> Recording {
    AHEAD_US.set(ahead_us);
    let sim = Sim::new();
    emb::names!(sim, AHEAD, BEHIND, CLOCK);
    emb::trace::set_classes(classes);
    CLOCK.start_periodic(5.millis(), 10.millis()).unwrap();
    Recording::of(sim, 100)
}

fn check(options: &str, capture: &[u8]) -> Run {
    let arguments: Vec<_> = ["check", "-"]
        .into_iter()
        .chain(options.split_whitespace())
        .collect();
    embtrace(&arguments, capture)
}

#[test]
fn each_budget_passes_at_its_limit_and_fails_below() {
    let capture = workload(400, Classes::ALL).capture();
    for (option, at_limit, below) in [
        ("--max-latency ", "400us", "399999ns"),
        ("--max-latency BEHIND=", "0.4ms", "399us"),
        ("--p99-latency ", "410us", "390us"),
        ("--max-duration ", "400us", "399us"),
        ("--max-duration behind=", "100us", "99us"),
        ("--max-length ", "2", "1"),
        ("--max-cpu ", "5%", "4.9%"),
        ("--max-cpu AHEAD=", "4", "3.9"),
    ] {
        let runs = [at_limit, below].map(|limit| check(&format!("{option}{limit}"), &capture));
        assert_eq!(
            runs.each_ref().map(|run| run.status),
            [0, 1],
            "{}{}",
            runs[0].stdout,
            runs[1].stdout
        );
        assert!(runs[0].stdout.contains("simulated timing"));
    }
    let breach = check("--max-latency 300us", &capture).stdout;
    assert!(
        breach.contains("400 us 100.0%  handler budgets::AHEAD"),
        "{breach}"
    );
}

#[test]
fn missing_evidence_never_passes() {
    let whole = workload(400, Classes::ALL).capture();
    let no_work = workload(400, Classes::ALL.without(Classes::WORK)).capture();
    let idle = Recording::of(Sim::new(), 100).capture();
    let mut damaged = scenario("uart").to_vec();
    damaged[15_000] ^= 1;
    let rebooted = [scenario("crash"), &whole].concat();
    let coarse = record(script::symbols(), &[Script::new().frame(3).seal().input()]);
    for (options, capture, reason) in [
        ("--max-latency NOTHING=1s", &*whole, "nothing of that name"),
        ("--max-latency 1s", &no_work, "work class was not recorded"),
        ("--max-latency 1s", &idle, "no samples"),
        ("--max-length 5", &idle, "no samples"),
        (
            "--max-latency SYSTEM_QUEUE=1s",
            scenario("inversion"),
            "no samples",
        ),
        ("--max-latency 1s", scenario("overload"), "lost events"),
        ("--max-cpu 0.01%", scenario("overload"), "lost events"),
        ("--max-latency 1s", &damaged, "the capture has"),
        ("--max-latency 1s", scenario("crash"), "faulted"),
        ("--max-latency 1s", &rebooted, "faulted"),
        ("--max-latency 3500ns", &coarse, "ticks only every 1.00 us"),
    ] {
        let run = check(options, capture);
        assert!(
            run.status == 3 && run.stdout.contains(reason),
            "{options}: {}",
            run.stdout
        );
    }
    check("", &whole).assert_refused("nothing to check");
}

#[test]
fn a_breach_is_proven_despite_loss_or_by_an_item_that_never_starts() {
    assert_eq!(
        check("--max-duration 100us", scenario("overload")).status,
        1
    );
    let stuck = check("--max-latency 100ms", scenario("blocked-queue"));
    assert_eq!(stuck.status, 1);
    assert!(
        stuck.stdout.contains("blocked blocked_queue::SEND_PACKET"),
        "{}",
        stuck.stdout
    );
}

#[test]
fn a_breach_of_duration_says_where_the_time_went() {
    let verdict = check("--json --max-duration FLUSH=900us", scenario("uart")).stdout;
    let verdict: Value = serde_json::from_str(&verdict).unwrap();
    let (result, parts) = (
        &verdict["results"][0],
        &verdict["results"][0]["why"]["parts"],
    );
    assert_eq!(result["why"]["latency_ns"], result["value"]);
    assert_eq!(
        (&parts[0]["name"], &parts[0]["ns"]),
        (&json!("uart::FLUSH"), &json!(900_000))
    );
    assert_eq!(parts[1]["kind"], "thread");

    let stuck = check("--max-duration 1s", scenario("blocked-queue")).stdout;
    assert!(
        stuck.contains("SEND_PACKET had not returned after 1.30 s"),
        "{stuck}"
    );
}

#[test]
fn a_file_and_a_pipe_give_the_same_verdict() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scenario("uart")).unwrap();
    let [piped, read] = ["-", file.path().to_str().unwrap()].map(|capture| {
        let limits = ["--max-latency", "APP=1us", "--max-duration", "1us"];
        embtrace(
            &[&["check", capture], &limits[..]].concat(),
            scenario("uart"),
        )
        .stdout
    });
    assert_eq!(piped, read);
    assert_eq!(read.matches("end to end").count(), 3, "{read}");
}

#[test]
fn the_version_1_file_keeps_its_meaning() {
    let budgets = Budget::from_toml(FIXTURE).unwrap();
    let read: Vec<_> = budgets
        .iter()
        .map(|it| (it.to_string(), it.limit))
        .collect();
    let expected = [
        ("max_latency of every queue", 2_000_000),
        ("max_cpu of the firmware", 200_000),
        ("max_latency of queue SYSTEM_QUEUE", 100_000),
        ("p99_latency of queue SYSTEM_QUEUE", 50_000),
        ("max_length of queue SYSTEM_QUEUE", 2),
        ("max_duration of queue STORAGE_QUEUE", 2_000_000),
        ("max_cpu of queue STORAGE_QUEUE", 100_000),
        ("max_duration of item DRIVER.rx_work", 150_000),
        ("max_latency of thread APP", 200_000),
        ("max_duration of interrupt UART0", 10_000),
        ("max_cpu of interrupt UART0", 5_000),
    ];
    assert_eq!(read, expected.map(|(name, limit)| (name.to_owned(), limit)));

    let verdict = embtrace(
        &["check", "-", "--json", "--budgets", FIXTURE_PATH],
        scenario("uart"),
    )
    .json();
    assert_eq!(
        (&verdict["status"], &verdict["simulated"]),
        (&json!("pass"), &json!(true))
    );
    assert_eq!(
        verdict["results"].as_array().unwrap().len(),
        expected.len() + 1
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_typed() {
    for variant in [
        FIXTURE.replace('\n', "\r\n"),
        format!("\u{feff}{FIXTURE}"),
        FIXTURE.replace("us\"", " \u{b5}s\"").replace('%', " %"),
        FIXTURE.replace("\"DRIVER.rx_work\"", "DRIVER.rx_work"),
        FIXTURE.replace("max_", "max-").replace("version = 1", ""),
        FIXTURE.replace("= 2\n", "= \"2\"\n"),
    ] {
        assert_eq!(
            Budget::from_toml(&variant).unwrap(),
            Budget::from_toml(FIXTURE).unwrap(),
            "{variant}"
        );
    }
    let every = Budget::from_toml("[item.\"*\"]\nmax_duration = '1ms'").unwrap();
    assert_eq!((every[0].kind, &every[0].name), (Some(Kind::Item), &None));
}

#[test]
fn a_mistake_in_the_file_is_refused_with_its_line() {
    for (text, cause) in [
        ("# nothing\n", "holds no budget"),
        ("version = 2\nmax_length = 1", "line 1: version \"2\""),
        (
            "\nmax_latency = 500",
            "line 2: max_latency: \"500\" is not a time",
        ),
        ("max_latency = \"1,5ms\"", "is not a time"),
        ("max_latancy = \"1ms\"", "\"max_latancy\" is neither"),
        ("max_cpu = 0.5", "could be a fraction"),
        ("max_cpu = \"150%\"", "at most 100%"),
        (
            "[thread.APP]\nmax_length = 3",
            "line 2: \"max_length\" is no budget of any thread",
        ),
        (
            "max_length = 1\n[queue.RX]",
            "line 2: this table holds no budget",
        ),
        ("[[queue]]\nname = \"RX\"", "such as [queue.NAME]"),
        ("max_latency = 500us", "line 1"),
        ("\nmax_length =\u{a0}3", "line 2: it has a no-break space"),
    ] {
        let error = Budget::from_toml(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn the_tripwire_counts_each_sample_over_its_limit() {
    let recording = workload(400, Classes::ALL);
    let breaches = ["399us", "400us", "AHEAD=1ns"].map(|limit| {
        let budget = Budget::from_option(Metric::Latency(Rank::Max), limit).unwrap();
        let mut tripwire = Tripwire::new(vec![budget]);
        recording.show(&mut tripwire);
        tripwire.breaches()
    });
    assert_eq!(breaches, [10, 0, 0]);
}

fn diff(options: &[&str], before: &[u8], after: &[u8]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, before).unwrap();
    embtrace(
        &[&["diff", file.path().to_str().unwrap(), "-"], options].concat(),
        after,
    )
}

#[test]
fn diff_puts_the_largest_regression_first_and_fails_over_the_threshold() {
    let [before, after] = [400, 600].map(|micros| workload(micros, Classes::ALL).capture());
    let report = diff(&["--json"], &before, &after).json();
    let changes = report["changes"].as_array().unwrap();
    let percent = |change: &Value| change["percent"].as_f64().unwrap().round();
    assert!(changes.iter().map(percent).is_sorted_by(|a, b| a >= b));
    let find = |name: &str, metric: &str| {
        changes
            .iter()
            .find(|it| it["name"] == name && it["metric"] == metric)
    };
    assert_eq!(
        find("budgets::BEHIND", "max_latency").map(percent),
        Some(50.0)
    );
    assert_eq!(find("firmware", "max_cpu").map(percent), Some(40.0));
    assert_eq!(find("budgets::BEHIND", "max_duration"), None);

    assert_eq!(diff(&[], &before, &after).status, 0);
    assert_eq!(diff(&["--deny"], &before, &after).status, 1);
    assert_eq!(
        diff(&["--deny", "--threshold", "55%"], &before, &after).status,
        0
    );
    assert_eq!(diff(&["--deny"], &after, &before).status, 0);
    assert_eq!(
        diff(&["--json"], &before, &before).json()["changes"],
        json!([])
    );
}

#[test]
fn diff_matches_builds_by_name_and_not_by_id() {
    let before = record(script::symbols(), &[Script::new().frame(10).seal().input()]);
    let mut moved = (*script::symbols()).clone();
    moved.build_id = Some(7);
    moved.objects.insert(script::TX.0, "uart::DRIVER.rx".into());
    let mut script = Script::booting(7, 0, Classes::ALL);
    script.submit(script::TX, emb_trace_format::SubmitResult::Queued);
    let trace = script
        .switch(script::QUEUE)
        .after(30)
        .start(script::TX, 30)
        .seal()
        .bytes();
    let after = record(
        std::sync::Arc::new(moved),
        &[emb_decoder::input::Input::Trace(trace.clone())],
    );

    let report = diff(&["--json"], &before, &after).json();
    let is_it = |it: &&Value| it["name"] == "uart::DRIVER.rx" && it["metric"] == "max_latency";
    let change = report["changes"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_it)
        .unwrap();
    assert_eq!(
        (&change["before"], &change["after"]),
        (&json!(10_000), &json!(30_000))
    );
    assert_eq!(
        report["removed"],
        json!([{"kind": "interrupt", "name": "UART0"}])
    );
    diff(&[], &before, &trace).assert_refused("without names");
}
