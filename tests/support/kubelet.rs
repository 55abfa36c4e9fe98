//! The part of a kubelet that the real API server needs for `pods/portforward`. It forwards to our loopback.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use rustls::{ServerConnection, StreamOwned};
use tungstenite::{
    Message,
    handshake::server::{Request, Response},
};

use super::{Agent, Node, json, webhook::tls_identity};

/// Makes `agent` reachable through the API server, as a pod of `node`.
pub fn forward_to(agent: &Agent, node: &Node) {
    let (listener, (tls, _)) = (TcpListener::bind("127.0.0.1:0").unwrap(), tls_identity());
    node.patch_status(&json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}},
    }));
    node.agent_pod().set_ready(true);
    let target = agent.port.number;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream);
            thread::spawn(move || forward(stream, target));
        }
    });
}

/// One request and its answer. Channel 0 has the data and channel 1 an error; each begins with the port.
fn forward(stream: impl Read + Write, target: u16) -> Option<()> {
    let agree = |_: &Request, mut response: Response| {
        let protocol = "v4.channel.k8s.io".parse().unwrap();
        (response.headers_mut()).insert("Sec-WebSocket-Protocol", protocol);
        Ok(response)
    };
    let mut socket = tungstenite::accept_hdr(stream, agree).ok()?;
    let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [0, 1] {
        socket.send(frame(channel, &20266_u16.to_le_bytes())).ok()?;
    }
    match TcpStream::connect(("127.0.0.1", target)) {
        Err(error) => socket.send(frame(1, error.to_string().as_bytes())).ok()?,
        Ok(mut agent) => {
            agent
                .write_all(&socket.read().ok()?.into_data()[1..])
                .ok()?;
            let mut chunk = vec![0; 16 << 10];
            while let Ok(length @ 1..) = agent.read(&mut chunk) {
                socket.send(frame(0, &chunk[..length])).ok()?;
            }
        }
    }
    socket.close(None).ok()?;
    while socket.read().is_ok() {}
    Some(())
}
