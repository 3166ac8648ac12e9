//! The descriptor reader, on a real target whose descriptor and RAM the input overwrites.
#![no_main]

use std::hint::black_box;
use std::sync::LazyLock;

use emb_decoder::crash::Crash;
use emb_decoder::elf::Elf;
use emb_decoder::memory::{Memory, MemoryError};
use emb_decoder::snapshot::{Layout, Snapshot, flight_recorder};

const ELF: &[u8] = include_bytes!("../../../debugger-plugin/tests/fixtures/version-1.elf");
const RAM: &[u8] = include_bytes!("../../../debugger-plugin/tests/fixtures/version-1.ram");
/// Room for the descriptor's tables, and for them to grow.
const DESCRIPTOR_BYTES: usize = 512;

static FIRMWARE: LazyLock<Elf> =
    LazyLock::new(|| Elf::parse("fixture".into(), ELF.into()).unwrap());

/// The descriptor and then RAM, over the ELF's flash.
struct Target(Vec<u8>);

impl Memory for Target {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let (descriptor, ram) = self.0.split_at(DESCRIPTOR_BYTES);
        for (start, region) in [
            (FIRMWARE.descriptor_address(), descriptor),
            (FIRMWARE.ram()[0].start, ram),
        ] {
            let rest = address
                .checked_sub(start)
                .and_then(|offset| region.get(offset as usize..));
            if let Some(found) = rest.and_then(|rest| rest.get(..bytes.len())) {
                bytes.copy_from_slice(found);
                return Ok(());
            }
        }
        FIRMWARE.clone().read(address, bytes)
    }
}

libfuzzer_sys::fuzz_target!(|patches: &[u8]| {
    let mut target = Target([&[0; DESCRIPTOR_BYTES], RAM].concat());
    let address = FIRMWARE.descriptor_address();
    FIRMWARE
        .clone()
        .read(address, &mut target.0[..DESCRIPTOR_BYTES])
        .unwrap();
    // Each patch is a place, a length and up to four bytes.
    for [low, high, length, value @ ..] in patches.as_chunks::<7>().0 {
        let start = usize::from(u16::from_le_bytes([*low, *high])) % (target.0.len() - 4);
        let value = &value[..=usize::from(length % 4)];
        target.0[start..][..value.len()].copy_from_slice(value);
    }

    let Ok(layout) = Layout::read(&mut target, address) else {
        return;
    };
    if layout.image_ranges() != FIRMWARE.layout().image_ranges() {
        let _ = black_box(layout.build_id(&mut target));
    }
    let Ok(snapshot) = Snapshot::read(&mut target, &layout) else {
        return;
    };
    black_box(snapshot.restatement());
    for thread in &snapshot.threads {
        black_box(thread.stack_used(&mut target, &layout));
        if let Some(saved) = thread.saved_context(&mut target, &layout) {
            black_box(Crash::from_core(
                &FIRMWARE,
                &mut target,
                saved.registers,
                Some(&snapshot),
            ));
        }
    }
    if let Some(recorder) = snapshot.recorder {
        let _ = black_box(flight_recorder(&mut target, &layout, &recorder, &[]));
    }
});
