//! The longest stretch with interrupts masked, counted in QEMU's log of every instruction.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use emb_board::{Firmware, PATIENCE, Qemu};
use object::{Object, ObjectSection, ObjectSymbol};

/// For each row, its name and the longest stretch with 2 and with 8 of what it varies.
fn measure(firmware: Firmware) -> Vec<(String, u32, u32)> {
    let image = firmware.build().unwrap();
    let log = image.elf.with_extension("log");
    let qemu = Qemu::new(&image)
        .args(["-singlestep", "-d", "exec,nochain", "-D"])
        .args([&log]);
    let outcome = qemu.run(PATIENCE).unwrap();
    assert_eq!(outcome.code, 0, "{}", outcome.output);

    let bytes = fs::read(&image.elf).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let code = text.data().unwrap();
    let mark = elf.symbol_by_name("masking_mark").unwrap().address() & !1;

    let (mut longest, mut stretch, mut depth, mut previous) = (vec![0], 0, 0u32, 0);
    for line in BufReader::new(File::open(&log).unwrap())
        .lines()
        .map(Result::unwrap)
    {
        let Some(address) = line
            .split('/')
            .nth(1)
            .and_then(|pc| u64::from_str_radix(pc, 16).ok())
        else {
            continue;
        };
        // An instruction that touches a device, or that an interrupt puts off, is logged twice.
        if std::mem::replace(&mut previous, address) == address {
            continue;
        }
        if address == mark {
            longest.push(0);
        }
        stretch = if depth == 0 { 0 } else { stretch + 1 };
        let last = longest.last_mut().unwrap();
        *last = stretch.max(*last);
        depth = match code[(address - text.address()) as usize..] {
            [0x72, 0xb6, ..] => depth + 1, // cpsid i
            [0x62, 0xb6, ..] => 0,         // cpsie i
            [0x80..=0x8f, 0xf3, 0x10, 0x88, ..] => depth.saturating_sub(1), // msr primask
            _ => depth,
        };
    }
    fs::remove_file(log).unwrap();
    let names = outcome
        .output
        .lines()
        .step_by(2)
        .map(|line| line.split(' ').next().unwrap().to_owned());
    let rows = names
        .zip(longest.chunks_exact(4))
        .map(|(name, windows)| (name, windows[1], windows[3]));
    rows.inspect(|(name, few, many)| println!("{name:12} {few:5} {many:5}"))
        .collect()
}

#[test]
fn only_the_documented_calls_grow() {
    println!("untraced");
    let untraced = measure(Firmware::new("masking").untraced());
    println!("traced");
    let traced = measure(Firmware::new("masking"));
    assert_eq!((untraced.len(), traced.len()), (12, 12));
    for (name, few, many) in untraced {
        assert!(few > 10, "{name} was not measured");
        if ["notify", "work", "messages", "pool"].contains(&&*name) {
            assert_eq!(few, many, "{name}");
        }
        assert!(
            many <= few + 6 * 100,
            "{name} takes over 100 instructions for each one more"
        );
    }
}
