//! Calls of eight arbitrary words, which know nothing of any signature.
//!
//! Most such calls would stop at the first check. So each entry remembers arguments that got
//! past, and those are often tried again with a word changed.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use emb::Error;
use emb::partition::testing::trap;
use emb_isolation_firmware::{address_of, call_table, peek};

use crate::cast::{Cast, STACK_BYTES};
use crate::tally::{LESSONS, RAW_CALLS, any, below, one_in, random};
use crate::{SUPERVISOR, outside, system};

/// What one entry of the table has shown.
pub struct Lesson {
    arguments: [AtomicU32; 6],
    was_accepted: AtomicBool,
    /// The last call has not come back: it faulted, or waits.
    is_away: AtomicBool,
}

impl Lesson {
    pub const fn new() -> Self {
        Self {
            arguments: [const { AtomicU32::new(0) }; _],
            was_accepted: AtomicBool::new(false),
            is_away: AtomicBool::new(false),
        }
    }
}

fn handle(cast: &'static Cast) -> u32 {
    let cast = if one_in(4) { cast.other } else { cast };
    match below(20) {
        0..3 => address_of(any(cast.threads)),
        3 => address_of(any(cast.queues)),
        4 => address_of(any(cast.items)),
        5 => address_of(cast.delayed),
        6 => address_of(any(cast.timers)),
        7 => address_of(any(cast.units)),
        8 | 9 => address_of(any(cast.locks)),
        10 => address_of(cast.nested),
        11 => address_of(cast.changed),
        12 => address_of(cast.flags),
        13 => address_of(cast.trio),
        14 => address_of(cast.sleepers),
        15 => address_of(any(cast.messages)),
        16 => address_of(any(cast.bytes)),
        17 => address_of(cast.pool),
        18 => address_of(cast.arena),
        _ => any(&[
            address_of(&outside::QUEUE),
            address_of(&outside::ITEM),
            address_of(&outside::WATCH),
            address_of(&emb::SYSTEM_QUEUE),
        ]),
    }
}

fn forbidden(cast: &'static Cast) -> u32 {
    const MPU: u32 = 0xe000_ed94;
    const UNMAPPED: u32 = 0x7000_0000;
    any(&[
        address_of(&outside::CANARY),
        address_of(&outside::PRIVATE),
        address_of(&SUPERVISOR),
        address_of(&system::LEFT),
        address_of(cast.other.scratch),
        MPU,
        UNMAPPED,
    ])
}

pub fn word(cast: &'static Cast) -> u32 {
    /// The high words of the four kinds of timeout.
    const TIMEOUTS: [u32; 4] = [0, 1 << 30, 2 << 30, 3 << 30];
    match below(20) {
        0..3 => handle(cast),
        3..7 => below(9),
        7 => below(600),
        8 => 1 << below(32),
        9 => u32::MAX - below(9),
        10..13 => any(&TIMEOUTS),
        13 => address_of(cast.scratch) + below(64),
        14 => address_of(&cast.stacks[below(6) as usize]),
        15 => any(&[STACK_BYTES as u32, 256, 4]),
        16 => any(&[
            cast.run as usize as u32,
            cast.visit as usize as u32,
            address_of(cast),
        ]),
        17 => forbidden(cast),
        18 => handle(cast) + 4 * below(32),
        _ => random(),
    }
}

pub fn call(cast: &'static Cast) {
    let table = call_table();
    let (index, lesson) = loop {
        let index = below(table.len() as u32 / 4);
        let lesson = &LESSONS[index as usize];
        // Or else a partition would seldom live long enough to get into any deep state.
        if !lesson.is_away.load(Relaxed) || one_in(24) {
            break (index, lesson);
        }
    };
    let mut arguments = lesson.arguments.each_ref().map(|it| it.load(Relaxed));
    if !lesson.was_accepted.load(Relaxed) || one_in(8) {
        arguments = arguments.map(|_| word(cast));
        arguments[0] = if one_in(4) {
            arguments[0]
        } else {
            handle(cast)
        };
    } else {
        arguments[below(6) as usize] = word(cast);
    }
    let mut words = [table.start + 4 * index, word(cast), 0, 0, 0, 0, 0, 0];
    words[2..].copy_from_slice(&arguments);
    if one_in(200) {
        words[0] = word(cast);
    }

    RAW_CALLS.fetch_add(1, Relaxed);
    lesson.is_away.store(true, Relaxed);
    trap(&mut words);
    lesson.is_away.store(false, Relaxed);
    let refusals = [Error::Denied, Error::Invalid, Error::Stale].map(|it| it as u32 + 1);
    if !refusals.contains(&words[0]) {
        lesson.was_accepted.store(true, Relaxed);
        for (kept, argument) in lesson.arguments.iter().zip(arguments) {
            kept.store(argument, Relaxed);
        }
    }
}

/// How many functions the table has, and how many of them have accepted raw arguments. A function
/// has an entry for each place that calls it.
pub fn coverage() -> (usize, usize) {
    let entries = || call_table().step_by(4).map(peek).zip(&LESSONS);
    let is_first = |&(index, function): &(usize, u32)| {
        !entries().take(index).any(|(other, _)| other == function)
    };
    let functions = || {
        entries()
            .map(|(function, _)| function)
            .enumerate()
            .filter(is_first)
    };
    let was_accepted = |&(_, function): &(usize, u32)| {
        entries().any(|(other, it)| other == function && it.was_accepted.load(Relaxed))
    };
    (
        functions().count(),
        functions().filter(was_accepted).count(),
    )
}
