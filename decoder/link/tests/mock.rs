//! A chip that is only RAM, with firmware that writes RTT rings as SEGGER's layout describes them.

use emb_decoder::memory::{Memory, MemoryError};
use emb_link::Target;

pub const RAM: u64 = 0x2000_0000;
pub const BLOCK: u64 = RAM + 0x100;
const NAMES: u64 = RAM + 0x3000;
const LOG_BUFFER: u64 = RAM + 0x3100;

/// What the bus does to one transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Bus {
    #[default]
    Working,
    /// Reads give zeros, and writes are ignored.
    Zeros,
    /// Reads give what RAM held when this began, and writes are ignored.
    Frozen,
    /// Nothing gets through, and the host is told.
    Broken,
    /// A write gets through, but the host is told that it failed.
    Unacknowledged,
}

#[derive(Clone, Copy)]
pub struct Channel {
    pub name: &'static str,
    pub buffer: u64,
    pub size: u32,
}

pub const LOG: Channel = Channel {
    name: "defmt",
    buffer: LOG_BUFFER,
    size: 256,
};

pub fn trace(buffer: u64, size: u32) -> Channel {
    Channel {
        name: "emb-trace",
        buffer,
        size,
    }
}

type Script = Box<dyn FnMut(&mut Chip)>;

pub struct Chip {
    ram: Vec<u8>,
    frozen: Option<Vec<u8>>,
    channels: Vec<Channel>,
    /// Everything that the firmware has put in each channel in this boot.
    pub sent: Vec<Vec<u8>>,
    pub bus: Bus,
    /// Runs before each transfer. As on a probe, a transfer ends at a multiple of 1 KiB.
    pub script: Option<Script>,
    pub transfers: u32,
    pub writes: Vec<u64>,
    random: fastrand::Rng,
}

impl Chip {
    pub fn powered_up() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self {
            ram: std::iter::repeat_with(|| random.u8(..))
                .take(0x4000)
                .collect(),
            frozen: None,
            channels: Vec::new(),
            sent: Vec::new(),
            bus: Bus::Working,
            script: None,
            transfers: 0,
            writes: Vec::new(),
            random,
        }
    }

    pub fn booted(channels: &[Channel]) -> Self {
        let mut chip = Self::powered_up();
        chip.boot(channels);
        chip
    }

    pub fn boot(&mut self, channels: &[Channel]) {
        for (address, value) in self.boot_writes(channels) {
            self.set(address, value);
        }
    }

    /// The stores that set up a control block, in order, for the caller to make.
    pub fn boot_writes(&mut self, channels: &[Channel]) -> Vec<(u64, u32)> {
        self.channels = channels.to_vec();
        self.sent = vec![Vec::new(); channels.len()];
        let end = field(channels.len(), 0);
        let mut writes: Vec<_> = (BLOCK..end)
            .step_by(4)
            .map(|address| (address, 0))
            .collect();
        for (index, channel) in channels.iter().enumerate() {
            let name = NAMES + 16 * index as u64;
            self.at(name)[..16].fill(0);
            self.at(name)[..channel.name.len()].copy_from_slice(channel.name.as_bytes());
            writes.push((field(index, 0), name as u32));
            writes.push((field(index, SIZE), channel.size));
            writes.push((field(index, BUFFER), channel.buffer as u32));
        }
        writes.push((BLOCK + 16, channels.len() as u32));
        let magic = b"SEGGER RTT\0\0".as_chunks().0.iter().zip([0, 4, 8]).rev();
        writes.extend(magic.map(|(&word, offset)| (BLOCK + offset, u32::from_le_bytes(word))));
        writes
    }

    /// Writes up to `length` bytes, as many as fit. None of them is zero.
    pub fn emit(&mut self, index: usize, length: usize) {
        let bytes: Vec<u8> = std::iter::repeat_with(|| self.random.u8(1..))
            .take(length)
            .collect();
        self.emit_bytes(index, &bytes);
    }

    pub fn emit_bytes(&mut self, index: usize, bytes: &[u8]) {
        let Channel { buffer, size, .. } = self.channels[index];
        let (mut write, read) = (self.get(field(index, WRITE)), self.get(field(index, READ)));
        for &byte in bytes {
            if read >= size || (write + 1) % size == read {
                break;
            }
            self.at(buffer + u64::from(write))[0] = byte;
            self.sent[index].push(byte);
            write = (write + 1) % size;
        }
        self.set(field(index, WRITE), write);
    }

    pub fn get(&mut self, address: u64) -> u32 {
        u32::from_le_bytes(*self.at(address).first_chunk().unwrap())
    }

    pub fn set(&mut self, address: u64, value: u32) {
        self.at(address)[..4].copy_from_slice(&value.to_le_bytes());
    }

    fn at(&mut self, address: u64) -> &mut [u8] {
        &mut self.ram[(address - RAM) as usize..]
    }

    fn begin_transfer(&mut self, address: u64, length: usize) -> Result<(), MemoryError> {
        self.transfers += 1;
        if let Some(mut script) = self.script.take() {
            script(self);
            self.script = Some(script);
        }
        self.frozen = (self.bus == Bus::Frozen)
            .then(|| self.frozen.take().unwrap_or_else(|| self.ram.clone()));
        if self.bus == Bus::Broken {
            return Err(MemoryError::Link("the cable is out".into()));
        }
        if address < RAM || address + length as u64 > RAM + self.ram.len() as u64 {
            return Err(MemoryError::Unreadable { address, length });
        }
        Ok(())
    }
}

pub const BUFFER: u64 = 4;
pub const SIZE: u64 = 8;
pub const WRITE: u64 = 12;
pub const READ: u64 = 16;
pub const FLAGS: u64 = 20;

pub fn field(channel: usize, offset: u64) -> u64 {
    BLOCK + 24 + 24 * channel as u64 + offset
}

impl Memory for Chip {
    fn read(&mut self, mut address: u64, mut bytes: &mut [u8]) -> Result<(), MemoryError> {
        while !bytes.is_empty() {
            let length = bytes.len().min(1024 - address as usize % 1024);
            self.begin_transfer(address, length)?;
            let transfer = bytes.split_off_mut(..length).unwrap();
            let ram = self.frozen.as_ref().unwrap_or(&self.ram);
            transfer.copy_from_slice(&ram[(address - RAM) as usize..][..length]);
            if self.bus == Bus::Zeros {
                transfer.fill(0);
            }
            address += length as u64;
        }
        Ok(())
    }
}

impl Target for Chip {
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        self.begin_transfer(address, bytes.len())?;
        if matches!(self.bus, Bus::Working | Bus::Unacknowledged) {
            self.writes.push(address);
            self.at(address)[..bytes.len()].copy_from_slice(bytes);
        }
        match self.bus {
            Bus::Unacknowledged => Err(MemoryError::Link("no acknowledgement".into())),
            _ => Ok(()),
        }
    }
}
