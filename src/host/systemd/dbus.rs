//! Three calls to systemd. A D-Bus library would add more code than all the helpers have.

use std::{
    env,
    fmt::Write as _,
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{sys::signal::Signal, unistd::geteuid};

use crate::{host, model::text::one_line};

/// The system bus, and the socket that systemd offers root where no bus runs.
const SOCKETS: [&str; 3] = [
    "/run/dbus/system_bus_socket",
    "/var/run/dbus/system_bus_socket",
    "/run/systemd/private",
];
const SYSTEMD: &str = "org.freedesktop.systemd1";
const BUS: &str = "org.freedesktop.DBus";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MESSAGE: usize = 1 << 20;

pub struct Unit {
    pub name: String,
}

impl Unit {
    pub fn new(service: &str) -> Self {
        let stem = service.strip_suffix(".service").unwrap_or(service);
        Self {
            name: format!("{stem}.service"),
        }
    }

    /// By the monotonic clock, which no time zone and no step of the date disturbs.
    pub fn uptime(&self) -> Result<Duration> {
        let value = self.property("InactiveExitTimestampMonotonic")?;
        let ([1, b't', ..], Some(micros)) = (&value[..], value.last_chunk()) else {
            bail!("systemd's answer is not a time");
        };
        let started = Duration::from_micros(u64::from_le_bytes(*micros));
        ensure!(!started.is_zero(), "{} has not been started", self.name);
        Ok(host::uptime().saturating_sub(started))
    }

    pub fn is_active(&self) -> Result<bool> {
        let value = self.property("ActiveState")?;
        Ok(value.get(8..) == Some(b"active\0"))
    }

    /// Signals its main process.
    pub fn kill(&self, signal: Signal) -> Result<()> {
        let mut body = Wire::default();
        body.text(&self.name).text("main").number(signal as usize);
        let manager = format!("{SYSTEMD}.Manager");
        let method = [
            SYSTEMD,
            "/org/freedesktop/systemd1",
            &manager,
            "KillUnit",
            "ssi",
        ];
        Bus::connect()?.call(method, &body).map(drop)
    }

    /// A variant: the length of its signature, the signature, and the aligned value.
    fn property(&self, name: &str) -> Result<Vec<u8>> {
        let mut path = "/org/freedesktop/systemd1/unit/".to_owned();
        for (at, byte) in self.name.bytes().enumerate() {
            if byte.is_ascii_alphabetic() || (at > 0 && byte.is_ascii_digit()) {
                path.push(byte.into());
            } else {
                write!(path, "_{byte:02x}")?;
            }
        }
        let mut body = Wire::default();
        body.text(&format!("{SYSTEMD}.Unit")).text(name);
        Bus::connect()?.call(
            [SYSTEMD, &path, &format!("{BUS}.Properties"), "Get", "ss"],
            &body,
        )
    }
}

struct Bus {
    stream: BufReader<UnixStream>,
    calls: usize,
}

impl Bus {
    fn connect() -> Result<Self> {
        let given = env::var("DBUS_SYSTEM_BUS_ADDRESS").ok();
        let sockets = match &given {
            Some(address) => {
                let path = address
                    .strip_prefix("unix:path=")
                    .and_then(|rest| rest.split([',', ';']).next());
                vec![path.context("DBUS_SYSTEM_BUS_ADDRESS must begin with unix:path=")?]
            }
            None => SOCKETS.to_vec(),
        };
        let stream = sockets
            .iter()
            .find_map(|path| UnixStream::connect(path).ok());
        let stream =
            stream.with_context(|| format!("cannot reach systemd at {}", sockets.join(" or ")))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let mut bus = Self {
            stream: BufReader::new(stream),
            calls: 0,
        };
        bus.log_in().context("cannot log in to D-Bus")?;
        Ok(bus)
    }

    fn log_in(&mut self) -> Result<()> {
        let mut greeting = "\0AUTH EXTERNAL ".to_owned();
        for digit in geteuid().to_string().bytes() {
            write!(greeting, "{digit:02x}")?;
        }
        // BEGIN goes now, since systemd can overlook a call that arrives in one read with it.
        self.stream
            .get_mut()
            .write_all((greeting + "\r\nBEGIN\r\n").as_bytes())?;
        let mut answer = String::new();
        (&mut self.stream).take(1024).read_line(&mut answer)?;
        ensure!(
            answer.starts_with("OK "),
            "the answer is {:?}",
            answer.trim()
        );
        // systemd's own socket has no bus behind it, and refuses this.
        self.send(
            [BUS, "/org/freedesktop/DBus", BUS, "Hello", ""],
            &Wire::default(),
        )?;
        self.reply().map(drop)
    }

    /// A method is its destination, path, interface, member and signature.
    fn call(&mut self, method: [&str; 5], body: &Wire) -> Result<Vec<u8>> {
        self.send(method, body)?;
        let reply = self.reply().context("no answer from systemd")?;
        reply.map_err(|cause| anyhow::anyhow!("systemd refuses: {cause}"))
    }

    fn send(
        &mut self,
        [destination, path, interface, member, signature]: [&str; 5],
        body: &Wire,
    ) -> Result<()> {
        let mut fields = Wire::default();
        for (code, kind, text) in [
            (1, b'o', path),
            (2, b's', interface),
            (3, b's', member),
            (6, b's', destination),
        ] {
            fields.align(8).bytes(&[code, 1, kind, 0]).text(text);
        }
        let length = u8::try_from(signature.len())?;
        fields
            .align(8)
            .bytes(&[8, 1, b'g', 0, length])
            .bytes(signature.as_bytes())
            .bytes(&[0]);
        self.calls += 1;
        // Little-endian, a method call, no flags, version 1.
        let mut message = Wire(vec![b'l', 1, 0, 1]);
        message
            .number(body.0.len())
            .number(self.calls)
            .number(fields.0.len());
        message.bytes(&fields.0).align(8).bytes(&body.0);
        Ok(self.stream.get_mut().write_all(&message.0)?)
    }

    /// The body of the one call in flight's reply, or the text of its error.
    fn reply(&mut self) -> Result<Result<Vec<u8>, String>> {
        const RETURN: u8 = 2;
        const ERROR: u8 = 3;
        loop {
            let mut head = [[0; 4]; 4];
            self.stream.read_exact(head.as_flattened_mut())?;
            let [[order, kind, ..], body, _, fields] = head;
            let [body, fields] = [body, fields].map(|length| u32::from_le_bytes(length) as usize);
            ensure!(
                order == b'l' && body.max(fields) <= MAX_MESSAGE,
                "not a D-Bus message that can be read"
            );
            let mut rest = vec![0; fields.next_multiple_of(8) + body];
            self.stream.read_exact(&mut rest)?;
            let body = rest.split_off(rest.len() - body);
            match kind {
                RETURN => return Ok(Ok(body)),
                ERROR => {
                    let text = String::from_utf8_lossy(body.get(4..).unwrap_or_default());
                    return Ok(Err(one_line(text.trim_end_matches('\0'))));
                }
                _ => {}
            }
        }
    }
}

/// Values in D-Bus's wire format.
#[derive(Default)]
struct Wire(Vec<u8>);

impl Wire {
    fn align(&mut self, to: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(to), 0);
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn number(&mut self, number: usize) -> &mut Self {
        self.align(4).bytes(&number.to_le_bytes()[..4])
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.number(text.len()).bytes(text.as_bytes()).bytes(&[0])
    }
}
