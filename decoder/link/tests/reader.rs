//! The RTT reader against a chip that misbehaves at every possible moment.

use emb_link::rtt::{Absence, Reader, Sight};

use crate::mock::*;

const RING: u64 = RAM + 0x1000;

fn attach(chip: &mut Chip) -> Reader {
    Reader::attach(chip, BLOCK).unwrap().unwrap()
}

fn standard() -> [Channel; 2] {
    [LOG, trace(RING, 1024)]
}

/// The trace and the log, up to when nothing more comes.
fn drain(reader: &mut Reader, chip: &mut Chip) -> (Vec<u8>, Vec<u8>) {
    let (mut trace, mut log) = (Vec::new(), Vec::new());
    for _ in 0..6 {
        let polled = reader.poll(chip).unwrap();
        trace.extend(polled.trace);
        log.extend(polled.log);
    }
    (trace, log)
}

#[test]
fn sleep_lost_writes_and_pulled_cables_neither_drop_nor_repeat_a_byte() {
    let cases = if std::env::var_os("EMB_LONG").is_some() {
        20_000
    } else {
        150
    };
    for seed in 0..cases {
        let mut random = fastrand::Rng::with_seed(seed);
        // Right after the block, where one transfer reads both, or anywhere else.
        let buffer = if random.bool() {
            field(2, 0)
        } else {
            RING + random.u64(..1024)
        };
        let mut chip = Chip::booted(&[LOG, trace(buffer, random.u32(288..3000))]);
        let mut reader = attach(&mut chip);
        let (burst, mut left) = (random.usize(1..900), 0);
        chip.script = Some(Box::new(move |chip| {
            chip.emit(1, random.usize(..=burst));
            chip.emit(0, random.usize(..20));
            if left > 0 {
                left -= 1;
            } else if chip.bus != Bus::Working {
                // Zeros are told from data by reading twice, so they must not strike both times.
                (chip.bus, left) = (Bus::Working, random.u32(12..20));
            } else {
                let faults = [Bus::Zeros, Bus::Frozen, Bus::Broken, Bus::Unacknowledged];
                (chip.bus, left) = (random.choice(faults).unwrap(), random.u32(..12));
            }
        }));
        let (mut trace, mut log) = (Vec::new(), Vec::new());
        for _ in 0..60 {
            if let Ok(polled) = reader.poll(&mut chip) {
                assert!(
                    !matches!(polled.sight, Sight::Restarted | Sight::Contended),
                    "seed {seed}"
                );
                trace.extend(polled.trace);
                log.extend(polled.log);
            }
        }
        (chip.script, chip.bus) = (None, Bus::Working);
        let rest = drain(&mut reader, &mut chip);
        assert!(
            [trace, rest.0].concat() == chip.sent[1],
            "trace, seed {seed}"
        );
        assert!([log, rest.1].concat() == chip.sent[0], "log, seed {seed}");
    }
}

#[test]
fn real_zeros_are_delivered() {
    let mut chip = Chip::booted(&standard());
    let mut reader = attach(&mut chip);
    chip.emit_bytes(1, &[0; 64]);
    assert_eq!(drain(&mut reader, &mut chip).0, [0; 64]);
}

#[test]
fn a_half_written_block_is_waited_for_and_not_written_to() {
    let mut chip = Chip::powered_up();
    for (address, value) in chip.boot_writes(&standard()) {
        assert_eq!(
            Reader::attach(&mut chip, BLOCK).unwrap().err(),
            Some(Absence::NoBlock)
        );
        chip.set(address, value);
    }
    assert!(chip.writes.is_empty());
    attach(&mut chip);
}

#[test]
fn every_pointer_is_checked_before_it_is_used() {
    let spoilt = [
        (BLOCK + 16, u32::MAX),
        (field(1, 0), 0),
        (field(1, 0), 0x4000_0000),
        (field(1, 0), 0x3000_0000),
        (field(1, BUFFER), 0),
        (field(1, BUFFER), 0x4000_0000),
        (field(1, BUFFER), u32::MAX - 8),
        (field(1, SIZE), 0),
        (field(1, SIZE), u32::MAX),
        (field(1, WRITE), 1024),
    ];
    for (address, value) in spoilt {
        let mut chip = Chip::booted(&standard());
        chip.set(address, value);
        assert!(
            Reader::attach(&mut chip, BLOCK).unwrap().is_err(),
            "{value:#x} at {address:#x}"
        );
    }
}

#[test]
fn the_channel_is_found_by_name_in_an_applications_own_block() {
    let terminal = Channel {
        name: "Terminal",
        ..LOG
    };
    let longer = Channel {
        name: "emb-trace2",
        buffer: RAM + 0x2000,
        size: 512,
    };
    let mut chip = Chip::booted(&[terminal, longer, trace(RING, 512)]);
    let mut reader = attach(&mut chip);
    (0..3).for_each(|channel| chip.emit(channel, 100));
    assert_eq!(
        drain(&mut reader, &mut chip),
        (chip.sent[2].clone(), vec![])
    );
    assert!(chip.writes.iter().all(|&address| address >= field(2, READ)));

    chip.boot(&[terminal]);
    assert_eq!(
        Reader::attach(&mut chip, BLOCK).unwrap().err(),
        Some(Absence::NoChannel)
    );
}

#[test]
fn a_wild_read_offset_is_put_right_and_nothing_is_repeated() {
    for wild in [0, 4, 299, 700, 1023, 1024, 0xDEAD_BEEF] {
        let mut chip = Chip::booted(&standard());
        let mut reader = attach(&mut chip);
        chip.emit(1, 300);
        let first = drain(&mut reader, &mut chip).0;
        chip.emit(1, 50);
        chip.set(field(1, READ), wild);
        assert_eq!(reader.poll(&mut chip).unwrap().sight, Sight::Disturbed);
        assert_eq!(chip.get(field(1, READ)), 300);
        chip.emit(1, 900);
        assert_eq!(
            [first, drain(&mut reader, &mut chip).0].concat(),
            chip.sent[1]
        );
    }
}

#[test]
fn an_overwritten_block_is_not_written_to() {
    for address in [BLOCK, field(1, BUFFER), field(1, SIZE), field(1, WRITE)] {
        let mut chip = Chip::booted(&standard());
        let mut reader = attach(&mut chip);
        chip.emit(1, 100);
        chip.set(address, 0x2000_0400);
        chip.writes.clear();
        assert_eq!(reader.poll(&mut chip).unwrap().sight, Sight::Hidden);
        assert!(chip.writes.is_empty());
    }
}

#[test]
fn a_reset_at_any_moment_starts_the_new_boot_from_its_first_byte() {
    // With 1024 bytes sent the read offset is back at 0, as after a reset.
    for (sent, moment) in [200, 1024]
        .into_iter()
        .flat_map(|sent| (0..10).map(move |moment| (sent, moment)))
    {
        let mut chip = Chip::booted(&standard());
        let mut reader = attach(&mut chip);
        for _ in 0..2 {
            chip.emit(1, sent / 2);
            drain(&mut reader, &mut chip);
        }
        chip.emit(1, if moment % 2 == 0 { 0 } else { 400 });
        let reset_at = chip.transfers + 1 + moment / 2;
        chip.script = Some(Box::new(move |chip| {
            if chip.transfers == reset_at {
                chip.boot(&standard());
                chip.emit(1, 150);
            }
        }));
        assert!((0..8).any(|_| reader.poll(&mut chip).unwrap().sight == Sight::Restarted));
        let mut reader = reader.follow_restart(&mut chip).unwrap().unwrap();
        assert_eq!(
            drain(&mut reader, &mut chip).0,
            chip.sent[1],
            "{sent} bytes, moment {moment}"
        );
        assert_eq!(chip.sent[1].len(), 150);
    }
}

#[test]
fn another_reader_is_left_to_it() {
    let mut chip = Chip::booted(&standard());
    let mut reader = attach(&mut chip);
    let mut sight = Sight::Clear;
    for _ in 0..8 {
        chip.emit(1, 40);
        let write = chip.get(field(1, WRITE));
        chip.set(field(1, READ), write);
        chip.writes.clear();
        sight = reader.poll(&mut chip).unwrap().sight;
    }
    assert_eq!((sight, chip.writes.len()), (Sight::Contended, 0));
    assert!((0..200).any(|_| reader.poll(&mut chip).unwrap().sight == Sight::Clear));
}

#[test]
fn the_next_reader_finds_the_block_as_it_was_and_misses_nothing() {
    let mut chip = Chip::booted(&standard());
    chip.set(field(1, FLAGS), 2);
    chip.emit(1, 100);
    let mut reader = attach(&mut chip);
    let mut bytes = reader.poll(&mut chip).unwrap().trace;
    chip.emit(1, 100);
    bytes.extend(reader.detach(&mut chip).unwrap().trace);
    assert_eq!(chip.get(field(1, FLAGS)), 2);
    bytes.extend(drain(&mut attach(&mut chip), &mut chip).0);
    assert_eq!(bytes, chip.sent[1]);
}

#[test]
fn a_poll_takes_one_transfer_when_idle_and_three_for_a_full_ring() {
    let mut chip = Chip::booted(&[LOG, trace(field(2, 0), 1024)]);
    let mut reader = attach(&mut chip);
    let mut cost = |chip: &mut Chip, length| {
        chip.emit(1, length);
        let before = chip.transfers;
        reader.poll(chip).unwrap();
        chip.transfers - before
    };
    assert_eq!(cost(&mut chip, 0), 1);
    cost(&mut chip, 700);
    assert!((0..20).all(|_| cost(&mut chip, 1023) == 3));
}
