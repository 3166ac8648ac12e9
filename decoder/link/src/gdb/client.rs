//! Reads a target through a GDB server.

use std::collections::BTreeMap;
use std::time::Duration;

use emb_decoder::memory::{Memory, MemoryError};

use super::{Connection, GdbError, Incoming, RegisterMap, is_console_output, parse_hex, unescape};

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// What GDB assumes of a server that states no packet size.
const DEFAULT_PACKET_SIZE: usize = 400;
const MAX_PACKET_SIZE: usize = 0x1_0000;
const MAX_DOCUMENT: usize = 1 << 20;
/// A server that sends this many packets unasked is not going to answer.
const MAX_UNASKED: usize = 1000;

/// Something that answers remote protocol packets for one core.
pub trait Stub {
    /// Hands it a payload.
    fn send(&mut self, payload: &[u8]) -> Result<(), GdbError>;
    /// Takes its next payload. `None` means that `timeout` passed first.
    fn receive(&mut self, timeout: Duration) -> Result<Option<Vec<u8>>, GdbError>;
    /// Asks it to halt the running core. A stop reply follows.
    fn interrupt(&mut self) -> Result<(), GdbError>;
}

impl Stub for Connection {
    fn send(&mut self, payload: &[u8]) -> Result<(), GdbError> {
        Connection::send(self, payload)
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Vec<u8>>, GdbError> {
        match Connection::receive(self, timeout)? {
            Some(Incoming::Packet(payload)) => Ok(Some(payload)),
            Some(Incoming::Interrupt) => Err(GdbError::Protocol("it sent binary data")),
            None => Ok(None),
        }
    }

    fn interrupt(&mut self) -> Result<(), GdbError> {
        self.send_interrupt()
    }
}

/// A session with a GDB server, during which the target is halted unless told to run.
pub struct Client<'a> {
    stub: Box<dyn Stub + 'a>,
    features: Vec<String>,
    packet_size: usize,
    registers: RegisterMap,
    /// Whether the server announced that connecting halted the target.
    halted_by_us: bool,
}

impl<'a> Client<'a> {
    /// Connects to the server at `HOST:PORT`, or at `:PORT` on this machine.
    pub fn connect(address: &str) -> Result<Self, GdbError> {
        let mut connection =
            Connection::new(
                crate::tcp::connect(address).map_err(|cause| GdbError::Connect {
                    address: address.to_owned(),
                    cause,
                })?,
            )?;
        // Some servers wait for the acknowledgement with which GDB always opens.
        connection.send_byte(b'+')?;
        Self::new(Box::new(connection))
    }

    /// Starts a session with any stub.
    pub fn new(stub: Box<dyn Stub + 'a>) -> Result<Self, GdbError> {
        let mut client = Self {
            stub,
            features: Vec::new(),
            packet_size: DEFAULT_PACKET_SIZE,
            registers: RegisterMap::default(),
            halted_by_us: false,
        };
        client.negotiate()?;
        client.registers = RegisterMap::from_description(&mut |name| client.document(name))?;
        Ok(client)
    }

    /// Whether the server said that connecting halted the core.
    pub fn was_halted_by_us(&self) -> bool {
        self.halted_by_us
    }

    fn negotiate(&mut self) -> Result<(), GdbError> {
        self.stub.send(b"qSupported:xmlRegisters=arm")?;
        for _ in 0..MAX_UNASKED {
            let reply = self.reply()?;
            // QEMU reports the halt that connecting caused. OpenOCD keeps a slow start alive with output.
            let is_stop =
                matches!(reply[..], [b'T' | b'S', digit, ..] if digit.is_ascii_hexdigit());
            self.halted_by_us |= is_stop;
            if is_stop || is_console_output(&reply) {
                continue;
            }
            let reply = String::from_utf8_lossy(&reply);
            self.features = reply.split_terminator(';').map(str::to_owned).collect();
            let stated = (self.features.iter())
                .find_map(|feature| parse_hex(feature.strip_prefix("PacketSize=")?.as_bytes()));
            if let Some(size) = stated {
                self.packet_size = size.clamp(64, MAX_PACKET_SIZE as u64) as usize;
            }
            return Ok(());
        }
        Err(GdbError::Protocol("it never answered a query"))
    }

    fn document(&mut self, name: &str) -> Result<Option<String>, GdbError> {
        let mut text = Vec::new();
        while text.len() < MAX_DOCUMENT {
            let (offset, length) = (text.len(), self.packet_size / 2);
            let query = format!("qXfer:features:read:{name}:{offset:x},{length:x}");
            match &self.request(query.as_bytes())?[..] {
                [b'm', data @ ..] if !data.is_empty() => text.extend(unescape(data)),
                [b'l', data @ ..] => {
                    text.extend(unescape(data));
                    return Ok(Some(String::from_utf8_lossy(&text).into_owned()));
                }
                _ => return Ok(None),
            }
        }
        Err(GdbError::Protocol("its target description never ended"))
    }

    /// What the server listed in reply to `qSupported`.
    pub fn features(&self) -> &[String] {
        &self.features
    }

    /// The server's register numbering.
    pub fn register_map(&self) -> &RegisterMap {
        &self.registers
    }

    /// The server itself, for packets whose reply may be long in coming.
    pub fn stub(&mut self) -> &mut dyn Stub {
        &mut *self.stub
    }

    /// Sends a packet and returns its reply, dropping any console output before it.
    pub fn request(&mut self, payload: &[u8]) -> Result<Vec<u8>, GdbError> {
        self.stub.send(payload)?;
        for _ in 0..MAX_UNASKED {
            let reply = self.reply()?;
            if !is_console_output(&reply) {
                return Ok(reply);
            }
        }
        Err(GdbError::Protocol("it never answered a query"))
    }

    fn reply(&mut self) -> Result<Vec<u8>, GdbError> {
        (self.stub.receive(REPLY_TIMEOUT)?).ok_or(GdbError::Silent(REPLY_TIMEOUT))
    }

    /// The core registers and the thread stack pointer, by name, as far as the server shows them.
    pub fn core_registers(&mut self) -> Result<BTreeMap<String, u32>, GdbError> {
        let all = self.request(b"g")?;
        let mut values = BTreeMap::new();
        for (register, digits) in self.registers.clone().iter() {
            let name = register.name.as_str();
            let numbered = name
                .strip_prefix('r')
                .is_some_and(|n| n.parse::<u8>().is_ok());
            if !numbered && !["sp", "lr", "pc", "xpsr", "psp"].contains(&name) {
                continue;
            }
            let digits = match all.get(digits) {
                Some(digits) => digits.to_vec(),
                None => self.request(format!("p{:x}", register.number).as_bytes())?,
            };
            let mut bytes = [0; 4];
            if hex::decode_to_slice(digits, &mut bytes).is_ok() {
                values.insert(name.to_owned(), u32::from_le_bytes(bytes));
            }
        }
        Ok(values)
    }

    /// Ends the session, leaving the target running if it was and halted if it was.
    pub fn leave_as_found(mut self) -> Result<(), GdbError> {
        const INTERRUPTED: &[u8] = b"02";
        if self.halted_by_us || self.request(b"?")?.get(1..3) == Some(INTERRUPTED) {
            // OpenOCD leaves the core halted after a detach, so resume it outright.
            self.stub.send(b"c")?;
            // Closing with an unread acknowledgement resets the connection, which can drop the `c`.
            let _ = self.stub.receive(Duration::from_millis(20));
        } else if self.request(b"qqemu.sstepbits")?.is_empty() {
            // Only QEMU always announces a halt that it caused. Others know best what to restore.
            self.request(b"D")?;
        }
        Ok(())
    }
}

impl Memory for Client<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let length = bytes.len();
        let unreadable = || MemoryError::Unreadable { address, length };
        // Servers cut a wider address down to 32 bits, and would answer for another place.
        if address.saturating_add(length as u64) > 1 << 32 {
            return Err(unreadable());
        }
        let most = (self.packet_size / 2 - 4) & !3;
        let mut done = 0;
        while done < length {
            let wanted = most.min(length - done);
            let query = format!("m{:x},{wanted:x}", address + done as u64);
            let reply = (self.request(query.as_bytes()))
                .map_err(|error| MemoryError::Link(error.to_string()))?;
            // A reply may be short. An error is `E` and two digits, so its length is odd.
            let count = reply.len() / 2;
            if !(1..=wanted).contains(&count) {
                return Err(unreadable());
            }
            hex::decode_to_slice(reply, &mut bytes[done..done + count])
                .map_err(|_| unreadable())?;
            done += count;
        }
        Ok(())
    }
}
