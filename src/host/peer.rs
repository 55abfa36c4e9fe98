//! Which local user is at the other end of a TCP connection, by the kernel's `sock_diag`.

use std::{io, net::SocketAddr};

use netlink_packet_core::{NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::{
    SockDiagMessage,
    constants::{AF_INET, AF_INET6, IPPROTO_TCP},
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};
use netlink_sys::{Socket, protocols::NETLINK_SOCK_DIAG};
use nix::{libc::MSG_DONTWAIT, unistd::Uid};

/// Nothing if the peer's socket is not in this network namespace. The kernel answers at once.
pub fn user(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<Uid>> {
    let source_address = peer.ip().to_canonical();
    let request = InetRequest {
        family: if source_address.is_ipv4() {
            AF_INET
        } else {
            AF_INET6
        },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address,
            source_port: peer.port(),
            destination_address: local.ip().to_canonical(),
            destination_port: local.port(),
            interface_id: 0,
            cookie: [0xff; 8],
        },
    };
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST;
    let mut message = NetlinkMessage::new(header, SockDiagMessage::InetRequest(request).into());
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    let socket = Socket::new(NETLINK_SOCK_DIAG)?;
    socket.send(&bytes, 0)?;
    let mut reply = Vec::with_capacity(4096);
    socket.recv(&mut reply, MSG_DONTWAIT)?;
    let reply = NetlinkMessage::<SockDiagMessage>::deserialize(&reply);
    match reply
        .map_err(|error| io::Error::other(error.to_string()))?
        .payload
    {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) => {
            let found = found.header;
            // With no such connection the kernel offers a listener. A closed socket shows as root's.
            let is_peers = found.socket_id.destination_port == local.port() && found.inode != 0;
            Ok(is_peers.then(|| Uid::from_raw(found.uid)))
        }
        NetlinkPayload::Error(error) if error.to_io().kind() != io::ErrorKind::NotFound => {
            Err(error.to_io())
        }
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_a_live_connection_has_a_user() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let client = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        assert_eq!(user(local, peer).unwrap(), Some(Uid::effective()));
        let from_the_listeners_port = user(SocketAddr::new(local.ip(), 1), local);
        assert_eq!(from_the_listeners_port.unwrap(), None);
        client.shutdown(Shutdown::Both).unwrap();
        drop(client);
        // A child that another test is starting can hold the descriptor for a moment.
        while user(local, peer).unwrap().is_some() {
            std::thread::yield_now();
        }
    }
}
