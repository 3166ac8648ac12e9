//! Copies of a target's RAM: our own dumps, and raw images from other tools.
//!
//! A dump is [`MAGIC`], then the version, the header's length and the checksum of all that follows as
//! little-endian 32-bit numbers, a JSON header, and the bytes of each region that is not all zeros.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use emb_decoder::crash::FaultStatus;
use emb_decoder::elf::{Elf, Registers};
use emb_decoder::memory::{Memory, MemoryError};
use emb_decoder::symbols::Symbols;
use emb_trace_format::checksum;
use emb_trace_format::descriptor::Pointer;
use emb_trace_format::stretch::CHECKSUM_SEED;
use serde::{Deserialize, Serialize};

use crate::debuggee::{Debuggee, Origin};
use crate::identity;

/// The first bytes of a dump.
pub const MAGIC: [u8; 8] = *b"emb-dump";
/// The version that this release writes. It reads this one and all before.
pub const VERSION: u32 = 1;
/// The most RAM in a dump or image. The largest Cortex-M boards have 64 MiB.
const MAX_BYTES: u64 = 512 << 20;
/// RAM is read, and runs of zeros are left out, in pieces of this size.
const PIECE: u64 = 1024;

#[derive(Serialize, Deserialize)]
struct Header {
    build_id: u32,
    /// Absent if the target ran while it was read.
    registers: Option<BTreeMap<String, u32>>,
    regions: Vec<Region>,
}

#[derive(Serialize, Deserialize)]
struct Region {
    address: u32,
    length: u32,
    zeros: bool,
}

impl Region {
    fn range(&self) -> Range<u64> {
        self.address.into()..u64::from(self.address) + u64::from(self.length)
    }
}

/// Reads all of a target's RAM and returns it as the bytes of a dump.
pub fn take(elf: &Elf, debuggee: &mut dyn Debuggee) -> Result<Vec<u8>> {
    // The ELF says where RAM is, and the dump is only of use with the ELF of its build.
    identity::check(elf, debuggee)?;
    let registers = debuggee.registers()?;
    let (mut regions, mut data) = (Vec::<Region>::new(), Vec::new());
    let mut add = |address: u64, bytes: &[u8]| {
        let zeros = bytes.iter().all(|&byte| byte == 0);
        if !zeros {
            data.extend_from_slice(bytes);
        }
        let length = bytes.len() as u32;
        match regions.last_mut() {
            Some(last) if last.range().end == address && last.zeros == zeros => {
                last.length += length
            }
            _ => regions.push(Region {
                address: address as u32,
                length,
                zeros,
            }),
        }
    };
    for ram in elf.ram() {
        ensure!(
            ram.end - ram.start <= MAX_BYTES,
            "the ELF claims more than 512 MiB of RAM; check its memory.x"
        );
        for start in ram.clone().step_by(PIECE as usize) {
            let piece = &mut [0; PIECE as usize][..PIECE.min(ram.end - start) as usize];
            match debuggee.read(start, piece) {
                Ok(()) => add(start, piece),
                // A bank that is switched off is left out, and a listing that needs it says so.
                Err(MemoryError::Unreadable { .. }) => {}
                Err(broken) => return Err(broken.into()),
            }
        }
    }
    if let Some((address, reading)) = clock_reading(elf, debuggee, registers.is_some()) {
        add(address, &reading);
    }
    let mut status = vec![0; FaultStatus::ADDRESSES.count()];
    if debuggee
        .read(FaultStatus::ADDRESSES.start, &mut status)
        .is_ok()
    {
        add(FaultStatus::ADDRESSES.start, &status);
    }
    ensure!(
        regions.iter().any(|region| elf
            .ram()
            .iter()
            .any(|ram| ram.contains(&region.range().start))),
        "none of the target's RAM is readable; check its power and its read protection"
    );
    let header = serde_json::to_vec(&Header {
        build_id: elf
            .build_id()
            .context("the ELF holds only part of its image")?,
        registers: registers.map(|r| {
            r.named()
                .map(|(name, value)| (name.into(), value))
                .collect()
        }),
        regions,
    })?;
    let body = [&header[..], &data].concat();
    let numbers = [VERSION, header.len() as u32, sum(&body)].map(u32::to_le_bytes);
    Ok([&MAGIC, numbers.as_flattened(), &body].concat())
}

/// The clock's counter, unless it runs on beside a halted core and so says nothing of the kernel.
fn clock_reading(elf: &Elf, memory: &mut dyn Memory, halted: bool) -> Option<(u64, [u8; 4])> {
    let mut word = |address| {
        let mut bytes = [0; 4];
        memory.read(address, &mut bytes).ok().map(|()| bytes)
    };
    let offset = std::mem::offset_of!(emb_trace_format::descriptor::ClockInfo, counter_address);
    let address =
        u32::from_le_bytes(word(elf.layout().pointer(Pointer::Clock) + offset as u64)?).into();
    let in_ram = elf.ram().iter().any(|ram| ram.contains(&address));
    let reading = word(Some(address).filter(|&address| address != 0 && !in_ram)?)?;
    (!halted || word(address)? == reading).then_some((address, reading))
}

fn sum(bytes: &[u8]) -> u32 {
    bytes
        .iter()
        .map(|&byte| byte.into())
        .fold(CHECKSUM_SEED, checksum)
}

/// A dump or raw image, with the ELF standing in for flash.
#[derive(Clone)]
pub struct Dump {
    elf: Elf,
    bytes: std::sync::Arc<[u8]>,
    /// Each region's addresses, and where it starts in `bytes` unless it is all zeros.
    regions: Vec<(Range<u64>, Option<usize>)>,
    registers: Option<Registers>,
    origin: Origin,
    caveat: Option<String>,
}

impl Dump {
    /// Opens a dump. Any other file is a raw image of RAM from `ram_address`, by default its start.
    pub fn open(path: &Path, elf: &Elf, ram_address: Option<u64>) -> Result<Self> {
        let bytes = read_bounded(path, MAX_BYTES)?;
        Self::parse(bytes, elf, ram_address).map_err(|error| anyhow!("{} {error}", path.display()))
    }

    fn parse(bytes: Vec<u8>, elf: &Elf, ram_address: Option<u64>) -> Result<Self> {
        let mut dump = Self {
            elf: elf.clone(),
            bytes: bytes.into(),
            regions: Vec::new(),
            // Tools halt a core to copy its RAM, but keep its registers to themselves.
            registers: Some(Registers::default()),
            origin: Origin::Unknown,
            caveat: None,
        };
        let start = &dump.bytes[..dump.bytes.len().min(64)];
        match start {
            [] => bail!("is empty; take the dump again"),
            _ if start.starts_with(&MAGIC) || MAGIC.starts_with(start) => dump.parse_header()?,
            [0x7f, b'E', b'L', b'F', ..] => {
                bail!(
                    "is an ELF file; --dump takes a file from `embdbg dump`, or a binary image of RAM"
                )
            }
            _ if start
                .iter()
                .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) =>
            {
                bail!(
                    "is text; save RAM as binary, or convert Intel HEX with `objcopy -I ihex -O binary`"
                )
            }
            _ => {
                let first_ram = elf.ram().first().map(|ram| ram.start);
                let start = ram_address.or(first_ram).context("needs --ram-address")?;
                dump.regions.push((
                    start..start.saturating_add(dump.bytes.len() as u64),
                    Some(0),
                ));
            }
        }
        Ok(dump)
    }

    fn parse_header(&mut self) -> Result<()> {
        const CUT: &str = "is cut short inside its header; copy it again, or take a new dump";
        const DAMAGED: &str = "is damaged, as by a transfer in text mode; copy it again as binary";
        let ([_, _, version, length, stated], rest) = (self.bytes.split_first_chunk::<20>())
            .map(|(numbers, rest)| {
                (
                    std::array::from_fn(|n| u32::from_le_bytes(numbers.as_chunks().0[n])),
                    rest,
                )
            })
            .context(CUT)?;
        ensure!(
            version == VERSION,
            "is a version {version} dump, and this embdbg reads version {VERSION}; use a newer embdbg"
        );
        let (header, data) = rest.split_at_checked(length as usize).context(CUT)?;
        let header: Header = serde_json::from_slice(header).map_err(|_| anyhow!(DAMAGED))?;
        let mut offset = self.bytes.len() - data.len();
        for region in &header.regions {
            let mut range = region.range();
            if !region.zeros {
                let present = self.bytes.len().saturating_sub(offset) as u64;
                range.end = range.end.min(range.start + present);
            }
            self.regions
                .push((range, (!region.zeros).then_some(offset)));
            offset = offset.saturating_add(if region.zeros {
                0
            } else {
                region.length as usize
            });
        }
        if offset > self.bytes.len() {
            let have = self.bytes.len();
            self.caveat = Some(format!(
                "the dump is cut short, at {have} of {offset} bytes, and cannot be checked for damage"
            ));
        } else {
            ensure!(sum(rest) == stated, DAMAGED);
        }
        self.regions.sort_by_key(|(range, _)| range.start);
        self.origin = Origin::Build(header.build_id);
        self.registers =
            (header.registers).map(|values| Registers::by_name(|name| values.get(name).copied()));
        Ok(())
    }
}

/// Reads a whole file, or a pipe, refusing one of more than `limit` bytes.
pub(crate) fn read_bounded(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let unreadable = |cause| anyhow!("cannot read {}: {cause}; check the path", path.display());
    let too_large = || {
        anyhow!(
            "{} is larger than {} MiB; check the path",
            path.display(),
            limit >> 20
        )
    };
    let file = std::fs::File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    file.take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.len() as u64 > limit {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

impl Memory for Dump {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let length = bytes.len();
        let mut done = 0;
        while done < length {
            let next = address.saturating_add(done as u64);
            let after = self
                .regions
                .partition_point(|(range, _)| range.start <= next);
            let Some((range, offset)) = self.regions[..after]
                .last()
                .filter(|(range, _)| range.contains(&next))
            else {
                return (self.elf.read_flash(address, bytes))
                    .ok_or(MemoryError::Unreadable { address, length });
            };
            let count = (range.end - next).min((length - done) as u64) as usize;
            let piece = &mut bytes[done..done + count];
            match offset {
                Some(offset) => piece.copy_from_slice(
                    &self.bytes[offset + (next - range.start) as usize..][..count],
                ),
                None => piece.fill(0),
            }
            done += count;
        }
        Ok(())
    }
}

impl Debuggee for Dump {
    fn registers(&mut self) -> Result<Option<Registers>> {
        Ok(self.registers)
    }

    fn origin(&self) -> Origin {
        self.origin
    }

    fn caveat(&self) -> Option<String> {
        self.caveat.clone()
    }
}
