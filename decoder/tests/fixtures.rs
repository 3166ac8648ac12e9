//! Files that version 1 wrote. Every later release must read them; never write them again.

use std::fmt::Write;

use emb_decoder::stream::Framer;
use emb_trace_format::{Event, State};

use crate::capture_file::session;
use crate::script::symbols;
use crate::support::{decode, live};

const RAW: &[u8] = include_bytes!("fixtures/v1.raw");

/// The sample has every kind of record, in the short and the long form, and with each prefix.
#[test]
fn a_version_1_stream_reads_as_it_was_written() {
    let mut text = String::new();
    Framer::default().push(RAW, |skipped, stretch| {
        assert_eq!(skipped.bytes, 0);
        writeln!(text, "{:?}", stretch.sync).unwrap();
        for record in stretch.iter() {
            let event = record.event().map(|event: Event| format!("{event:?}"));
            let state = record.state().map(|state: State| format!("{state:?}"));
            let (delta, exception) = (record.delta, record.exception);
            writeln!(text, "+{delta} {exception:?} {}", event.or(state).unwrap()).unwrap();
        }
        writeln!(text, "{:?}", stretch.seal.unwrap().0).unwrap();
    });
    let expected = include_str!("fixtures/v1.txt");
    assert_eq!(text.lines().count(), expected.lines().count());
    for (read, written) in text.lines().zip(expected.lines()) {
        assert_eq!(read, written);
    }
}

/// The sample has every kind of note that a link gives rise to.
#[test]
fn a_version_1_capture_decodes_to_the_session_that_it_recorded() {
    let recorded = decode(include_bytes!("fixtures/v1.embt")).unwrap();
    let expected = live(symbols(), &session());
    assert_eq!(
        (recorded.lines, recorded.stats),
        (expected.lines, expected.stats)
    );
    assert_eq!(recorded.who, expected.who);
}
