//! The decoder against firmware that keeps its own list of what it did (KRN-NOTIF-011).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use emb_board::{Firmware, PATIENCE, Qemu};
use emb_decoder::elf::Elf;
use emb_decoder::input::Input;
use serde_json::{Value, json};

use crate::script;
use crate::support::{embtrace, json_lines, record};

/// From the kernel's stamp of a start to the handler's own, unless an interrupt comes between.
const DISPATCH_NS: u64 = 15_000;

/// One line of the firmware's list. The kernel call was made between the two times.
#[derive(Debug)]
struct Entry<'a> {
    what: &'a str,
    who: &'a str,
    subject: &'a str,
    bits: u64,
    line: u64,
    between: std::ops::RangeInclusive<u64>,
}

fn entry(line: &str) -> Entry<'_> {
    let words: Vec<_> = line.split(' ').collect();
    let number = |index: usize| words[index].parse().unwrap();
    Entry {
        what: words[0],
        who: words[1],
        subject: words[2],
        bits: number(3),
        line: number(4),
        between: number(5)..=number(6),
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn check_sets(events: &[Value], entries: &[Entry<'_>]) {
    let traced: Vec<_> = events
        .iter()
        .filter(|e| e["event"] == "notify_set")
        .collect();
    let listed: Vec<_> = entries.iter().filter(|entry| entry.what == "set").collect();
    assert_eq!(traced.len(), listed.len());
    for (event, set) in traced.iter().zip(&listed) {
        let site = format!("src/bin/witness.rs:{}", set.line);
        let fields = ["context", "target", "bits", "site"].map(|key| &event[key]);
        assert_eq!(json!(fields), json!([set.who, set.subject, set.bits, site]));
        assert!(
            set.between.contains(&number(&event["time_ns"])),
            "{event} {set:?}"
        );
    }
    let setters: BTreeSet<_> = listed.iter().map(|set| set.who).collect();
    assert_eq!(setters.len(), 8, "{setters:?}");
}

/// Returns the worst latency.
fn check_starts(events: &[Value], entries: &[Entry<'_>]) -> u64 {
    let mut traced = BTreeMap::<&str, VecDeque<&Value>>::new();
    for event in events.iter().filter(|event| event["event"] == "work_start") {
        traced
            .entry(event["item"].as_str().unwrap())
            .or_default()
            .push_back(event);
    }
    let (mut submits, mut latencies, mut delayed) = (BTreeMap::new(), Vec::new(), 0);
    for entry in entries {
        if entry.what == "submit" {
            (submits.entry(entry.subject).or_insert(VecDeque::new())).push_back(entry);
        } else if entry.what == "start" {
            let event = traced.get_mut(entry.subject).unwrap().pop_front().unwrap();
            let submit = submits.get_mut(entry.subject).unwrap().pop_front().unwrap();
            let (time, latency) = (number(&event["time_ns"]), number(&event["latency_ns"]));
            assert_eq!(event["queue"], entry.who);
            assert!(
                submit.between.contains(&(time - latency)),
                "{event} {submit:?}"
            );
            assert!(time <= *entry.between.start(), "{event} {entry:?}");
            delayed += usize::from(entry.between.start() - time > DISPATCH_NS);
            latencies.push(latency);
        }
    }
    assert!(traced.values().all(VecDeque::is_empty));
    assert!(
        latencies.len() > 100 && delayed < latencies.len() / 10,
        "{delayed} {latencies:?}"
    );
    latencies.into_iter().max().unwrap()
}

fn check_who(who: &Value, entries: &[Entry<'_>]) {
    let mut listed = BTreeMap::new();
    for entry in entries
        .iter()
        .filter(|entry| ["set", "signal"].contains(&entry.what))
    {
        let via = (entry.what == "signal").then_some("witness::FRAMES");
        let site = format!("src/bin/witness.rs:{}", entry.line);
        for bit in (0..32).filter(|bit| entry.bits >> bit & 1 != 0) {
            let key = json!([entry.subject, bit, entry.who, site, via]);
            *listed.entry(key.to_string()).or_insert(0) += 1;
        }
    }
    let mut reported = BTreeMap::new();
    for bit in who.as_array().unwrap() {
        for s in bit["setters"].as_array().unwrap() {
            let key = json!([bit["thread"], bit["bit"], s["context"], s["site"], s["via"]]);
            reported.insert(key.to_string(), number(&s["count"]));
        }
    }
    assert_eq!(reported, listed);
    assert!(listed.keys().any(|key| key.contains("FRAMES")));
}

/// Returns the statistics.
fn check(firmware: Firmware) -> Value {
    let image = firmware.build().unwrap();
    let outcome = Qemu::new(&image).run(PATIENCE).unwrap();
    assert_eq!(outcome.code, 0, "{}", outcome.output);
    let (raw, list) = (
        outcome.file("trace").unwrap(),
        outcome.file("list").unwrap(),
    );
    let entries: Vec<_> = str::from_utf8(&list).unwrap().lines().map(entry).collect();

    let elf = image.elf.to_str().unwrap();
    let capture = record(
        Arc::new(Elf::open(elf).unwrap()),
        &[Input::Trace(raw.clone())],
    );
    let listing = embtrace(&["decode", "-", "--json"], &capture);
    assert_eq!((listing.status, &*listing.stderr), (0, ""));
    assert!(listing.stdout == embtrace(&["decode", "-", "--json", "--elf", elf], &raw).stdout);

    let events = json_lines(listing.stdout.as_bytes());
    check_sets(&events, &entries);
    let worst = check_starts(&events, &entries);
    assert_eq!(outcome.output.trim(), format!("worst latency {worst}"));
    check_who(
        &embtrace(&["who", "-", "--json"], &capture).json(),
        &entries,
    );

    let code = std::fs::read(elf).unwrap();
    let pieces: BTreeSet<_> = capture.windows(24).collect();
    let file = object::File::parse(&*code).unwrap();
    let text = object::Object::section_by_name(&file, ".text").unwrap();
    let text = object::ObjectSection::data(&text).unwrap();
    assert!(
        !text.chunks(24).any(|piece| pieces.contains(piece)),
        "the capture holds code"
    );
    embtrace(&["stats", "-", "--json"], &capture).json()
}

fn interrupt<'a>(stats: &'a Value, name: &str) -> &'a Value {
    let interrupts = stats["interrupts"].as_array().unwrap();
    interrupts.iter().find(|irq| irq["name"] == name).unwrap()
}

#[test]
fn every_set_and_start_is_reconstructed() {
    let stats = check(Firmware::new("witness"));
    assert_eq!(interrupt(&stats, "SPI0")["traced"], true);
}

#[test]
fn also_from_a_handler_with_no_instrumentation() {
    let stats = check(Firmware::new("witness").env("EMB_INTERRUPTS", "0"));
    assert_eq!(interrupt(&stats, "UART0")["traced"], true);
    let plain = interrupt(&stats, "SPI0");
    assert_eq!(
        json!([plain["traced"], plain["count"], plain["cpu_ns"]]),
        json!([false, null, null])
    );
}

#[test]
fn an_elf_that_is_another_build_stripped_or_not_ours_is_refused() {
    let image = Firmware::new("witness").build().unwrap();
    let (elf, directory) = (image.elf.to_str().unwrap(), tempfile::tempdir().unwrap());
    let write = |name: &str, bytes: &[u8]| {
        let path = directory.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let trace = script::frames(3).concat();
    let ours = emb_decoder::symbols::Symbols::build_id(&Elf::open(elf).unwrap()).unwrap();
    for capture in ["-", &write("raw", &trace)] {
        let run = embtrace(&["stats", capture, "--elf", elf], &trace);
        run.assert_refused(&format!("{ours:08x}"));
        run.assert_refused(&format!("{:08x}", script::BUILD));
        assert_eq!(run.stdout, "");
    }

    let bytes = std::fs::read(elf).unwrap();
    let (mut stripped, mut foreign) = (bytes.clone(), bytes.clone());
    // Without section headers there is no symbol table.
    stripped[0x20..0x24].fill(0);
    for at in memchr::memmem::find_iter(&bytes, emb_trace_format::descriptor::SYMBOL) {
        foreign[at] = b'X';
    }
    for (bytes, cause) in [
        (stripped, "stripped"),
        (foreign, "does not run the emb kernel"),
    ] {
        embtrace(&["who", "-", "--elf", &write("elf", &bytes)], &trace).assert_refused(cause);
    }
}
