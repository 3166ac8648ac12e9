//! Just enough of a client for QEMU's GDB stub to halt, step and resume the core.
//!
//! It shares no code with the product's GDB client, which it helps to test.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};

use crate::PATIENCE;

pub(crate) struct Stub(BufReader<TcpStream>);

impl Stub {
    /// Connects, which halts the core.
    pub(crate) fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut stub = Self(BufReader::new(stream));
        // A core that was running sends a stop reply unasked. Asking for the target description
        // also makes QEMU answer for single registers.
        stub.send("qXfer:features:read:target.xml:0,400")?;
        while stub.receive()?.starts_with('T') {}
        Ok(stub)
    }

    pub(crate) fn send(&mut self, packet: &str) -> Result<()> {
        let sum = packet.bytes().fold(0, u8::wrapping_add);
        Ok(self
            .0
            .get_mut()
            .write_all(format!("${packet}#{sum:02x}").as_bytes())?)
    }

    /// Never acknowledges: QEMU does not wait for that, and any byte halts a running core.
    fn receive(&mut self) -> Result<String> {
        self.0.skip_until(b'$')?;
        let mut packet = Vec::new();
        self.0.read_until(b'#', &mut packet)?;
        packet.pop();
        self.0.read_exact(&mut [0; 2])?;
        Ok(String::from_utf8(packet)?)
    }

    pub(crate) fn request(&mut self, packet: &str) -> Result<String> {
        self.send(packet)?;
        self.receive()
    }

    pub(crate) fn command(&mut self, packet: &str) -> Result<()> {
        let answer = self.request(packet)?;
        ensure!(answer == "OK", "QEMU answered {answer:?} to {packet:?}");
        Ok(())
    }

    /// Halts a running core, and returns the stop reply.
    pub(crate) fn interrupt(&mut self) -> Result<String> {
        self.0.get_mut().write_all(&[3])?;
        self.receive()
    }

    /// The stop reply, if the core has halted by itself.
    pub(crate) fn poll(&mut self) -> Result<Option<String>> {
        self.0.get_ref().set_nonblocking(true)?;
        let waiting = self
            .0
            .fill_buf()
            .map(|bytes| (bytes.contains(&b'$'), bytes.len()));
        self.0.get_ref().set_nonblocking(false)?;
        match waiting {
            Ok((true, _)) => return self.receive().map(Some),
            Ok((false, acknowledgements)) => self.0.consume(acknowledgements),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        Ok(None)
    }

    /// A register's bytes; none if this core lacks it.
    pub(crate) fn register(&mut self, number: u32) -> Result<Vec<u8>> {
        Ok(hex::decode(self.request(&format!("p{number:x}"))?).unwrap_or_default())
    }

    pub(crate) fn set_register(&mut self, number: u32, bytes: &[u8]) -> Result<()> {
        self.command(&format!("P{number:x}={}", hex::encode(bytes)))
    }
}
