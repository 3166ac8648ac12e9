//! When nothing arrives from real firmware, the link names the cause. What QEMU cannot do is laid
//! over its memory.

use std::time::Instant;

use emb_board::{Order, Puppet, wait_for};
use emb_decoder::elf::Elf;
use emb_decoder::input::Input;
use emb_decoder::memory::{Memory, MemoryError};
use emb_link::{Condition, ProbeArgs, ProbeLink, Status, Target, Watcher};
use emb_trace_format::Classes;
use emb_trace_format::descriptor::{Entry, Pointer};

const CPUID: u64 = 0xE000_ED00;
const CCR: u64 = 0xE000_ED14;
const DHCSR: u64 = 0xE000_EDF0;

struct Overlaid {
    link: ProbeLink,
    /// Addresses, and the words that they read as.
    words: Vec<(u64, u32)>,
    /// They count up with each read.
    ticking: bool,
}

impl Memory for Overlaid {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.link.read(address, bytes)?;
        for (start, word) in &mut self.words {
            *word += u32::from(self.ticking);
            for (at, value) in (*start..).zip(word.to_le_bytes()) {
                if let Some(byte) = bytes.get_mut(at.wrapping_sub(address) as usize) {
                    *byte = value;
                }
            }
        }
        Ok(())
    }
}

impl Target for Overlaid {
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        self.link.write(address, bytes)
    }
}

fn start() -> (Puppet, Elf, Overlaid) {
    let puppet = Puppet::start().unwrap();
    let elf = Elf::open(&puppet.image.elf).unwrap();
    let probe = ProbeArgs::new(puppet.board.chip(), &puppet.probe.selector());
    let (link, words) = (probe.attach().unwrap(), Vec::new());
    (
        puppet,
        elf,
        Overlaid {
            link,
            words,
            ticking: false,
        },
    )
}

fn expect(watcher: &mut Watcher, target: &mut Overlaid, wanted: impl Fn(&Condition) -> bool) {
    let mut status = Status::default();
    let reached = wait_for("a condition", || {
        watcher.poll(target, Instant::now());
        watcher.describe(&mut status);
        Ok(wanted(&status.condition).then_some(()))
    });
    reached.unwrap_or_else(|_| panic!("stuck at {:?}", status.condition));
}

#[test]
fn each_cause_of_silence_is_named() {
    let (_puppet, elf, mut target) = start();
    let (block, layout) = (elf.rtt_address().unwrap(), elf.layout());
    let started = layout.field_address(layout.pointer(Pointer::Kernel), Entry::KernelStarted);
    let build_id = layout.field_address(layout.recorder().unwrap(), Entry::RecorderBuildId);
    let cached_m7 = [(CPUID, 0x411F_C272), (CCR, 1 << 16)];
    let (trace_write, trace_read) = (block + 48 + 12, block + 48 + 16);
    for (words, cause) in [
        (vec![], Condition::Quiet),
        (vec![(block, 0)], Condition::NoBlock),
        (vec![(block + 16, 1)], Condition::NoChannel),
        (vec![(started.unwrap(), 0)], Condition::NotStarted),
        (vec![(build_id.unwrap(), 0)], Condition::StaleBlock),
        (vec![(DHCSR, 1 << 19)], Condition::LockedUp),
        (
            [&cached_m7[..], &[(block, 0)]].concat(),
            Condition::DataCache,
        ),
        (
            [&cached_m7[..], &[(trace_write, 0), (trace_read, 0)]].concat(),
            Condition::DataCache,
        ),
    ] {
        target.words = words;
        expect(&mut Watcher::new(&elf).unwrap(), &mut target, |found| {
            *found == cause
        });
    }
}

#[test]
fn muting_every_class_is_named() {
    let (puppet, elf, mut target) = start();
    let mut watcher = Watcher::new(&elf).unwrap();
    watcher.set_classes(Classes::NONE);
    expect(&mut watcher, &mut target, |found| {
        *found == Condition::SwitchedOff
    });
    puppet.order(Order::Tick).unwrap();
    watcher.set_classes(Classes::ALL);
    expect(&mut watcher, &mut target, |found| {
        *found == Condition::Flowing
    });
}

#[test]
fn firmware_that_is_replaced_under_the_link_is_not_believed() {
    let (_puppet, elf, mut target) = start();
    let mut watcher = Watcher::new(&elf).unwrap();
    expect(&mut watcher, &mut target, |found| {
        *found == Condition::Quiet
    });
    target.words = vec![
        (elf.rtt_address().unwrap(), 0),
        (elf.descriptor_address(), 0),
    ];
    expect(&mut watcher, &mut target, |found| {
        matches!(found, Condition::OtherBuild(_))
    });
    target.words.clear();
    expect(&mut watcher, &mut target, |found| {
        *found == Condition::Quiet
    });
}

#[test]
fn the_halt_in_which_a_target_is_joined_is_in_no_age() {
    const COUNTER: u32 = 0x4002_8018;
    const MINUTE: u32 = 60 * 25_000_000;
    let (puppet, elf, mut target) = start();
    puppet.probe.halt().unwrap();
    let times = |target: &mut Overlaid| {
        let mut watcher = Watcher::new(&elf).unwrap();
        expect(&mut watcher, target, |found| *found == Condition::Halted);
        let times = watcher.inputs().filter_map(|input| match input {
            Input::Snapshot(snapshot) => Some(snapshot.time),
            _ => None,
        });
        times.max().unwrap()
    };
    let halted_at = times(&mut target);
    let later = puppet
        .board
        .read_word(COUNTER)
        .unwrap()
        .wrapping_add(MINUTE);
    (target.words, target.ticking) = (vec![(COUNTER.into(), later)], true);
    assert!(times(&mut target) <= halted_at);
}
