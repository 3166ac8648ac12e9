//! The ELF reader, on firmware that was built with link-time optimisation.

use emb_board::Firmware;
use emb_decoder::elf::{Elf, ElfError};
use emb_decoder::symbols::Symbols;

use crate::rig::*;

fn firmware() -> (Elf, Vec<u8>) {
    let path = stalled().build().unwrap().elf;
    (Elf::open(&path).unwrap(), std::fs::read(path).unwrap())
}

fn parse(bytes: &[u8]) -> Result<Elf, ElfError> {
    Elf::parse("firmware".into(), bytes.into())
}

/// Asks everything that debug information answers.
fn items(elf: &Elf) -> Vec<(String, String)> {
    let items = elf
        .kernel_objects()
        .into_iter()
        .filter(|object| object.is_work_item());
    let describe = |id| Some((elf.object(id)?, elf.handler(id)?.to_string()));
    items
        .filter_map(|item| describe(elf.layout().id(item.address).0))
        .collect()
}

#[test]
fn objects_are_named_down_to_their_field_and_handlers_have_lines() {
    let items = items(&firmware().0);
    for (item, module, handler) in [
        ("uart::DRIVER.rx_work", "uart", "parse_frames"),
        ("uart::DRIVER.ports[0].flush", "uart", "flush_port"),
        ("uart::DRIVER.ports[1].flush", "uart", "flush_port"),
        ("stalled::RETRY", "stalled", "open_gate"),
        ("stalled::HEARTBEAT", "stalled", "ping"),
    ] {
        let handler = format!(
            "{module}::{handler} ({})",
            line("stalled", &format!("fn {handler}("))
        );
        assert!(
            items.contains(&(item.into(), handler)),
            "{item} is not right in {items:#?}"
        );
    }
}

#[test]
fn a_newer_descriptor_is_refused_naming_both_versions() {
    let (_, mut bytes) = firmware();
    let start = bytes
        .windows(10)
        .position(|found| found == b"emb-desc\x01\0")
        .unwrap();
    bytes[start + 8] = 9;
    holds(
        &parse(&bytes).unwrap_err().to_string(),
        &["version 9", "version 1"],
    );
}

#[test]
fn a_file_that_is_not_the_elf_is_told_apart() {
    let (_, bytes) = firmware();
    for (content, cause) in [
        (&[][..], "is empty"),
        (b":020000040000FA\r\n", "Intel HEX"),
        (b"UF2\nWQ]\x9e", "UF2"),
        (&bytes[..bytes.len() / 2], "cut short"),
    ] {
        holds(&parse(content).unwrap_err().to_string(), &[cause, ";"]);
    }
}

#[test]
fn stripping_costs_fields_and_lines_and_then_everything() {
    let (elf, _) = firmware();
    let directory = tempfile::tempdir().unwrap();
    let strip = |option| {
        let copy = directory.path().join("stripped");
        Said::by(
            patient("arm-none-eabi-strip")
                .args([option, "-o"])
                .arg(&copy)
                .arg(elf.path()),
        )
        .success();
        Elf::open(copy)
    };
    let (_, driver) = elf
        .statics()
        .find(|(name, _)| *name == "uart::DRIVER")
        .unwrap();
    let bare = strip("--strip-debug").unwrap();
    assert_eq!(bare.build_id(), elf.build_id());
    assert_eq!(
        bare.object_at(driver.start + 8).unwrap(),
        "uart::DRIVER+0x8"
    );
    holds(
        &strip("--strip-all").unwrap_err().to_string(),
        &["is stripped", "strip = false"],
    );
}

#[test]
fn no_damage_to_an_elf_makes_the_reader_panic() {
    let (elf, sound) = firmware();
    let expected = items(&elf);
    let cases = if std::env::var_os("EMB_LONG").is_some() {
        2000
    } else {
        20
    };
    let mut noticed = 0;
    for seed in 0..cases {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), sound.clone());
        for _ in 0..random.usize(1..2000) {
            bytes[random.usize(..sound.len())] = random.u8(..);
        }
        noticed += u64::from(!parse(&bytes).is_ok_and(|elf| items(&elf) == expected));
    }
    assert!(
        noticed > cases / 10,
        "the damage mattered only {noticed} times"
    );
}

#[test]
fn logs_of_an_unknown_defmt_version_are_explained_once() {
    const SYMBOL: &[u8] = b"_defmt_version_ = ";
    let mut bytes = std::fs::read(Firmware::new("puppet").build().unwrap().elf).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(SYMBOL) {
            bytes[at + SYMBOL.len()] = b'9';
        }
    }
    let (mut decoder, mut logs) = (parse(&bytes).unwrap().log_decoder().unwrap(), Vec::new());
    for _ in 0..2 {
        decoder.feed(&[1, 2, 0], &mut logs);
    }
    assert_eq!(logs.len(), 1);
    holds(&logs[0].text, &["cannot be decoded", "version", "9"]);
}
