//! The crash record's writer and parser. Records that firmware wrote are tested with the kernel.

use std::fmt::Write as _;

use emb_trace_format::crash::{NoCrashRecord, Record, Summary, Tag, Writer};
use emb_trace_format::{FaultKind, ObjectId, Ticks};

const SUMMARY: Summary = Summary {
    kind_code: FaultKind::Panic as u32,
    build_id: 0x1234_5678,
    boot: 3,
    hz: 25_000_000,
    uptime: Ticks(5 << 32 | 6),
    thread: ObjectId(600),
    exception: ObjectId::NONE,
    item: ObjectId(700),
    line: 41,
    column: 9,
    stack_bottom: 0x2000_0400,
    stack_size: 1024,
    firmware_version: 7,
    reset_reason: 2,
};
const MESSAGE: &str = "température hors plage";

/// A summary, and then what `more` adds, in `words` of memory that held something else.
fn written(words: usize, more: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut memory = vec![[0xa5; 4]; words];
    let mut writer = Writer::new(&mut memory).unwrap();
    writer.section(Tag::Summary, usize::MAX, &mut |section| {
        SUMMARY.write(&mut |word| section.word(word));
    });
    more(&mut writer);
    memory.into_flattened()
}

fn add_message(writer: &mut Writer<'_>) {
    writer.section(Tag::Message, usize::MAX, &mut |section| {
        let _ = write!(section, "{MESSAGE}");
    });
}

fn sample() -> Vec<u8> {
    let memory = written(64, add_message);
    Record::parse(&memory).unwrap().bytes().to_vec()
}

#[test]
fn a_record_stays_inside_any_memory_and_keeps_whole_characters() {
    let mut longest = "";
    for words in 19..30 {
        let memory = written(words, add_message);
        let record = Record::parse(&memory).unwrap();
        assert_eq!(*record.summary(), SUMMARY);
        let message = record.message().unwrap_or_default();
        longest = &MESSAGE[..message.len()];
        assert_eq!(message, longest);
    }
    assert_eq!(longest, MESSAGE);
}

#[test]
fn a_second_fault_keeps_the_sections_before_it() {
    let mut memory = vec![[0; 4]; 64];
    let interrupted = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let mut writer = Writer::new(&mut memory).unwrap();
        writer.section(Tag::Summary, usize::MAX, &mut |section| {
            SUMMARY.write(&mut |word| section.word(word));
        });
        writer.section(Tag::Message, usize::MAX, &mut |section| {
            section.bytes(b"half");
            panic!("a second fault");
        });
    }));
    assert!(interrupted.is_err());
    let record = Record::parse(memory.as_flattened()).unwrap();
    assert_eq!((*record.summary(), record.message()), (SUMMARY, None));
}

#[test]
fn every_flipped_bit_and_every_cut_is_refused() {
    let bytes = sample();
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Record::parse(&damaged).is_err(), "bit {bit}");
    }
    for found in 12..bytes.len() {
        let expected = bytes.len();
        let cut = NoCrashRecord::Cut { found, expected };
        assert_eq!(Record::parse(&bytes[..found]), Err(cut));
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let bytes = sample();
    let latin_1: String = bytes.iter().copied().map(char::from).collect();
    let utf_16 = format!("\u{feff}{latin_1}");
    let with_returns = latin_1.replace('\n', "\r\n");
    for converted in [
        latin_1.clone().into_bytes(),
        String::from_utf8_lossy(&bytes).into_owned().into_bytes(),
        with_returns.chars().map(|byte| byte as u8).collect(),
        utf_16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(Record::parse(&converted), Err(NoCrashRecord::Converted));
    }
    let mut newer = bytes;
    newer[3] = 2;
    assert_eq!(Record::parse(&newer), Err(NoCrashRecord::Version(2)));
    assert_eq!(Record::parse(&[0; 64]), Err(NoCrashRecord::Absent));
    assert_eq!(Record::parse(&[]), Err(NoCrashRecord::Absent));
}

#[test]
fn longer_and_shorter_sections_of_other_releases_are_read() {
    for stored_words in [2, 20] {
        let mut memory = vec![[0; 4]; 64];
        let mut writer = Writer::new(&mut memory).unwrap();
        writer.section(Tag::Summary, stored_words * 4, &mut |section| {
            SUMMARY.write(&mut |word| section.word(word));
            section.bytes(&[0xff; 64]);
        });
        add_message(&mut writer);
        let record = Record::parse(memory.as_flattened()).unwrap();
        let line = if stored_words == 2 { 0 } else { SUMMARY.line };
        assert_eq!(record.summary().build_id, SUMMARY.build_id);
        assert_eq!(
            (record.summary().line, record.message()),
            (line, Some(MESSAGE))
        );
    }
}
