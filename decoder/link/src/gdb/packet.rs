//! Framing: `$payload#checksum`, acknowledgements and the interrupt byte.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::GdbError;

/// No debugger or server sends a packet near this size.
const MAX_PACKET: usize = 1 << 20;
const INTERRUPT: u8 = 0x03;
const ESCAPE: u8 = b'}';
/// A peer that takes nothing for this long has hung.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the other end sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Incoming {
    /// A payload, with runs expanded and escapes left in place.
    Packet(Vec<u8>),
    /// The user pressed Ctrl-C.
    Interrupt,
}

/// Either end of a remote protocol connection.
pub struct Connection {
    stream: BufReader<TcpStream>,
    /// The packet being received, from after its `$`.
    partial: Option<Vec<u8>>,
    last_sent: Vec<u8>,
    acknowledges: bool,
}

impl Connection {
    /// Takes over a connected socket.
    pub fn new(stream: TcpStream) -> Result<Self, GdbError> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(Self {
            stream: BufReader::new(stream),
            partial: None,
            last_sent: Vec::new(),
            acknowledges: true,
        })
    }

    /// Call once both ends have agreed on `QStartNoAckMode`.
    pub fn stop_acknowledging(&mut self) {
        self.acknowledges = false;
    }

    /// Sends a payload whose binary parts are already escaped.
    pub fn send(&mut self, payload: &[u8]) -> Result<(), GdbError> {
        let trailer = format!("#{:02x}", checksum(payload));
        self.last_sent = [b"$", payload, trailer.as_bytes()].concat();
        Ok(self.stream.get_mut().write_all(&self.last_sent)?)
    }

    /// Asks the server to halt its target.
    pub(crate) fn send_interrupt(&mut self) -> Result<(), GdbError> {
        self.send_byte(INTERRUPT)
    }

    pub(super) fn send_byte(&mut self, byte: u8) -> Result<(), GdbError> {
        Ok(self.stream.get_mut().write_all(&[byte])?)
    }

    /// Waits for the next packet or interrupt. `None` means that `timeout` passed first.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Incoming>, GdbError> {
        let deadline = Instant::now() + timeout;
        loop {
            while let Some(&byte) = self.stream.buffer().first() {
                self.stream.consume(1);
                if let Some(incoming) = self.take(byte)? {
                    return Ok(Some(incoming));
                }
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(None);
            }
            self.stream.get_ref().set_read_timeout(Some(left))?;
            match self.stream.fill_buf() {
                Ok([]) => return Err(GdbError::Closed),
                Ok(_) => {}
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => {}
                    ErrorKind::ConnectionReset => return Err(GdbError::Closed),
                    _ => return Err(error.into()),
                },
            }
        }
    }

    fn take(&mut self, byte: u8) -> Result<Option<Incoming>, GdbError> {
        let Some(packet) = &mut self.partial else {
            match byte {
                b'$' => self.partial = Some(Vec::new()),
                INTERRUPT => return Ok(Some(Incoming::Interrupt)),
                b'-' if self.acknowledges => self.stream.get_mut().write_all(&self.last_sent)?,
                _ => {}
            }
            return Ok(None);
        };
        packet.push(byte);
        if packet.len() > MAX_PACKET {
            return Err(GdbError::Protocol("a packet never ended"));
        }
        let [payload @ .., b'#', high, low] = &packet[..] else {
            return Ok(None);
        };
        let intact = parse_hex(&[*high, *low]) == Some(checksum(payload).into());
        let payload = expand_runs(payload);
        self.partial = None;
        // Without acknowledgements the checksum may be left unset, and TCP has its own.
        if self.acknowledges {
            self.send_byte(if intact { b'+' } else { b'-' })?;
        }
        Ok((intact || !self.acknowledges).then_some(Incoming::Packet(payload)))
    }
}

fn checksum(payload: &[u8]) -> u8 {
    payload.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

/// Expands `c*n`. GDB sends no runs, and may leave `*` unescaped in the packets that write memory.
fn expand_runs(payload: &[u8]) -> Vec<u8> {
    if payload.starts_with(b"X") || payload.starts_with(b"vFlashWrite") {
        return payload.to_vec();
    }
    const COUNT_BIAS: u8 = 29;
    let mut expanded = Vec::with_capacity(payload.len());
    let mut bytes = payload.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, expanded.last().copied()) {
            (b'*', Some(repeated)) => {
                let count = bytes.next().unwrap_or(0).saturating_sub(COUNT_BIAS);
                expanded.extend(std::iter::repeat_n(repeated, count.into()));
            }
            _ => expanded.push(byte),
        }
    }
    expanded
}

/// Whether a server's packet is text for the user, which may come before any reply, and be empty.
pub fn is_console_output(payload: &[u8]) -> bool {
    matches!(payload, [b'O', text @ ..] if text.iter().all(u8::is_ascii_hexdigit))
}

/// Escapes binary data for a payload.
pub fn escape(data: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(data.len());
    for &byte in data {
        match byte {
            b'#' | b'$' | b'*' | ESCAPE => escaped.extend([ESCAPE, byte ^ 0x20]),
            _ => escaped.push(byte),
        }
    }
    escaped
}

/// Recovers binary data from a payload.
pub fn unescape(payload: &[u8]) -> Vec<u8> {
    let mut bytes = payload.iter().copied();
    std::iter::from_fn(|| match bytes.next()? {
        ESCAPE => Some(bytes.next()? ^ 0x20),
        byte => Some(byte),
    })
    .collect()
}

/// Parses one of the protocol's numbers.
pub fn parse_hex(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_repeats_the_byte_before_it() {
        assert_eq!(expand_runs(b"0* 1"), b"00001");
        assert_eq!(expand_runs(b"X0,2:0* "), b"X0,2:0* ");
    }

    #[test]
    fn every_byte_survives_escaping() {
        let all: Vec<u8> = (0..=255).collect();
        let escaped = escape(&all);
        assert!(!escaped.iter().any(|byte| b"#$*".contains(byte)));
        assert_eq!(unescape(&escaped), all);
    }
}
