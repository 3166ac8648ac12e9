//! Runs a firmware to its end, and reads what it left.

use std::sync::Arc;

use emb_board::{Firmware, Image, Outcome, PATIENCE, Qemu, repository};
use emb_decoder::crash::Crash;
use emb_decoder::elf::Elf;
use emb_decoder::listing::{Format, Lines};
use emb_decoder::model::Observer;
use emb_decoder::session::Session;
use emb_decoder::snapshot::events_before;
use emb_trace_format::crash::Record;
use serde_json::Value;

/// A binary of the workspace that has other people's crates.
pub fn guest(binary: &str) -> Firmware {
    Firmware::new(binary).workspace("tests/field/firmware")
}

pub fn with_arguments(image: &Image, words: &[&str]) -> Qemu {
    let words = words.iter().map(|word| format!(",arg={word}"));
    let option = format!("arg=firmware{}", words.collect::<String>());
    Qemu::new(image).args(["-semihosting-config", &option])
}

/// The place of the first line that holds `text`, in a binary of `workspace`.
pub fn line(workspace: &str, binary: &str, text: &str) -> String {
    let file = format!("src/bin/{binary}.rs");
    let source = std::fs::read_to_string(repository().join(workspace).join(&file)).unwrap();
    let index = source.lines().position(|line| line.contains(text));
    format!("{file}:{}", index.expect(text) + 1)
}

pub fn json_lines(lines: &Lines) -> Vec<Value> {
    let values = serde_json::Deserializer::from_slice(lines.out.as_bytes()).into_iter();
    values.map(Result::unwrap).collect()
}

pub struct Run {
    pub outcome: Outcome,
    pub elf: Elf,
}

impl Run {
    pub fn of(firmware: &Firmware, words: &[&str]) -> Self {
        let image = firmware.build().unwrap();
        Self::on(with_arguments(&image, words), &image)
    }

    pub fn on(qemu: Qemu, image: &Image) -> Self {
        let outcome = qemu.run(PATIENCE).unwrap();
        assert_eq!(outcome.code, 0, "{}", outcome.output);
        let elf = Elf::open(&image.elf).unwrap();
        Self { outcome, elf }
    }

    pub fn record_bytes(&self) -> Vec<u8> {
        self.outcome.file("record.bin").unwrap()
    }

    /// The record that the next boot saved.
    pub fn crash(&self) -> Crash {
        let crash = Crash::from_record(&Record::parse(&self.record_bytes()).unwrap(), &self.elf);
        println!("{crash}");
        crash
    }

    /// The events in that record.
    pub fn last_events(&self) -> Vec<Value> {
        self.events(&events_before(
            &Record::parse(&self.record_bytes()).unwrap(),
        ))
    }

    pub fn events(&self, stream: &[u8]) -> Vec<Value> {
        let mut lines = Lines::new(Format::Json);
        self.decode(stream, &mut lines);
        json_lines(&lines)
    }

    pub fn decode(&self, stream: &[u8], observer: &mut impl Observer) -> Session {
        let mut session = Session::new(Arc::new(self.elf.clone()));
        session.feed_trace(stream, observer);
        session.finish(observer).unwrap();
        let health = session.model().health();
        assert_eq!((health.damaged_bytes, health.lost), (0, 0));
        session
    }
}

/// Asserts that the backtrace has these functions, in this order.
#[track_caller]
pub fn assert_calls(crash: &Crash, functions: &[&str]) {
    let mut frames = crash.backtrace.frames.iter();
    for function in functions {
        let found = frames.any(|frame| frame.function.iter().any(|it| it.ends_with(function)));
        assert!(found, "no {function} in its place:\n{}", crash.backtrace);
    }
}
