//! What the fuzz targets share.

use std::hint::black_box;
use std::io::Cursor;

use emb_decoder::capture::Reader;
use emb_decoder::export::{Csv, Ctf, Export, Html, Perfetto};
use emb_decoder::lint::Lints;
use emb_decoder::listing::{Format, Lines};
use emb_decoder::stats::Stats;
use emb_decoder::who::{StateAt, Who};
use emb_decoder::why::Why;
use emb_trace_format::stretch::{CHECKSUM_SEED, MAGIC};
use emb_trace_format::{Seal, checksum};

/// Decodes `bytes` with every analysis, and asks each for its answer.
pub fn analyse(bytes: Vec<u8>) {
    let listings = (Lines::new(Format::Text), Lines::new(Format::Json));
    let figures = (Stats::default(), (Who::default(), StateAt::new(1000, None)));
    let mut all = (listings, (figures, (Why::default(), Lints::default())));
    let (mut html, mut exports) = (Html::default(), <(Csv, (Ctf, Perfetto))>::default());
    let mut reader = Reader::new("input", Cursor::new(bytes), None);
    let Ok(session) = reader.read_all(&mut (&mut all, (html.observer(), &mut exports))) else {
        return;
    };
    let model = session.model();
    let ((text, json), ((stats, (who, state)), (why, lints))) = all;
    let (mut csv, (mut ctf, mut perfetto)) = exports;
    csv.finish(model);
    ctf.finish(model);
    perfetto.finish(model);
    assert!(!text.out.as_bytes().contains(&0x1b));
    for line in str::from_utf8(json.out.as_bytes()).unwrap().lines() {
        serde_json::from_str::<serde::de::IgnoredAny>(line).unwrap();
    }
    show([stats.report(model)]);
    show(who.report(model));
    show(state.finish(model).into_iter().flatten());
    show(why.worst_starts(model, |_| true));
    show(why.worst_wakes(model, |_| true));
    show(why.still_waiting(model, |_, _| true));
    show(lints.findings(model));
    show([html.page(model, "input")]);
}

fn show(answers: impl IntoIterator<Item = impl ToString>) {
    for answer in answers {
        black_box(answer.to_string());
    }
}

/// Gives every seal its right checksum, which a fuzzer would never find.
pub fn reseal(bytes: &mut [u8]) {
    let (mut sum, mut after_seal) = (CHECKSUM_SEED, false);
    for word in bytes.as_chunks_mut().0 {
        if word.starts_with(&MAGIC) {
            sum = CHECKSUM_SEED;
        } else if after_seal {
            *word = sum.to_le_bytes();
        }
        let word = u32::from_le_bytes(*word);
        after_seal = !after_seal && Seal::decode(word).is_some();
        sum = checksum(sum, word);
    }
}
