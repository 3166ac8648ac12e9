//! The listings at every instruction of a submit, a switch to its handler and a switch back.

use emb_debugger_plugin::debuggee::Debuggee;
use emb_debugger_plugin::listing::{Typist, run_typed};
use emb_decoder::elf::{Elf, Registers};
use emb_decoder::memory::{Memory, MemoryError};
use emb_link::gdb::Client;
use serde_json::Value;

use crate::rig::*;

/// QEMU's stub, with the thread stack pointer that it does not show worked out by watching the core.
struct Stepper {
    client: Client<'static>,
    registers: Registers,
    /// Stands in for flash, which is slow to read a thousand times.
    elf: Elf,
}

impl Stepper {
    fn step(&mut self) {
        const FRAME_BYTES: [u32; 2] = [104, 32];
        let before = self.registers;
        let mut instruction = [0; 4];
        self.client
            .read(before.pc().unwrap().into(), &mut instruction)
            .unwrap();
        self.client.request(b"s").unwrap();
        self.registers = self.client.registers().unwrap().unwrap();
        self.registers.psp = match (before.exception(), self.registers.exception(), instruction) {
            (_, Some(0), _) => self.registers.sp(),
            // The core has pushed a frame, aligned to 8, whose size the link register tells.
            (Some(0), ..) => Some(
                (before.sp().unwrap() & !7)
                    - FRAME_BYTES[(self.registers.core[14].unwrap() >> 4 & 1) as usize],
            ),
            (.., [source @ 0x80..=0x8f, 0xf3, 0x09, 0x88]) => before.core[usize::from(source & 15)],
            _ => before.psp,
        };
    }
}

impl Memory for Stepper {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        match self.elf.read_flash(address, bytes) {
            Some(()) => Ok(()),
            None => self.client.read(address, bytes),
        }
    }
}

impl Debuggee for Stepper {
    fn registers(&mut self) -> anyhow::Result<Option<Registers>> {
        Ok(Some(self.registers))
    }
}

/// How far the round has come, by the listing of the queue that it submits to.
fn phase(work: &Value) -> &'static str {
    let queue = row(&work["queues"], "name", "stalled::FAST");
    match (
        queue["running"].as_str(),
        &pending(work, "stalled::FAST")[..],
    ) {
        (None, []) => "idle",
        (None, [item]) if item == "stalled::PING" => "pending",
        (Some("stalled::PING"), []) => "running",
        _ => panic!("{queue}"),
    }
}

fn check_threads(threads: &Value, in_handler: bool) {
    for (name, entry) in ENTRIES {
        let thread = row(&threads["threads"], "name", name);
        let calls = column(&thread["backtrace"]["frames"], "function");
        let reaches = calls.iter().any(|call| call.ends_with(entry));
        // A backtrace may give up and say why, but must not be another thread's.
        let gave_up = !thread["backtrace"]["cut"].is_null();
        let is_other = |call: &String| {
            ENTRIES
                .iter()
                .any(|(_, other)| *other != entry && call.ends_with(other))
        };
        assert!(
            !calls.iter().any(is_other) && (reaches || gave_up && in_handler),
            "{thread}"
        );
    }
}

#[test]
fn at_every_instruction_a_listing_is_right_or_says_that_an_update_is_in_progress() {
    for (firmware, _) in configurations() {
        println!("{firmware:?}");
        let rig = Rig::start(&firmware);
        let submitted = rig.submitted();
        let mut client = Client::connect(&rig.board.gdb_address().to_string()).unwrap();
        let start = rig.elf.symbol_address("one_round").unwrap() & !1;
        // The last lets a step take PendSV, while timers stand still.
        for packet in [
            &format!("Z0,{start:x},2"),
            "c",
            &format!("z0,{start:x},2"),
            "Qqemu.sstep=5",
        ] {
            client.request(packet.as_bytes()).unwrap();
        }
        let registers = client.registers().unwrap().unwrap();
        let end = registers.core[14].map(|link| link & !1);
        let mut core = Stepper {
            client,
            registers,
            elf: rig.elf.clone(),
        };

        let (mut phases, mut updating, mut switching) = (Vec::new(), 0, 0);
        while core.registers.pc() != end {
            let mut list = |words: &[&str]| {
                let words: Vec<_> = words.iter().map(|&word| word.into()).collect();
                serde_json::from_str::<Value>(
                    &run_typed(&words, Typist::Owner, &rig.elf, &mut core).unwrap(),
                )
                .unwrap()
            };
            let (work, threads) = (
                list(&["work", "--json"]),
                list(&["threads", "-b", "--json"]),
            );
            println!("at {:#x}", core.registers.pc().unwrap());
            assert_eq!(pending(&work, "stalled::STUCK"), submitted);
            if work["consistent"] == true {
                phases.push(phase(&work));
                let innermost =
                    &row(&threads["threads"], "name", "stalled::FAST")["backtrace"]["frames"];
                if column(innermost, "function").contains(&"stalled::ping".into()) {
                    assert_eq!(phase(&work), "running");
                }
                check_threads(&threads, core.registers.exception() != Some(0));
            } else {
                holds(
                    work["notes"][0].as_str().unwrap(),
                    &["update is in progress"],
                );
                updating += 1;
            }
            switching += usize::from(threads["exception"] == "PendSV");
            core.step();
        }
        phases.dedup();
        assert_eq!(phases, ["idle", "pending", "running", "idle"]);
        assert!(
            updating > 20 && switching > 20,
            "{updating} and {switching} instructions"
        );
    }
}
