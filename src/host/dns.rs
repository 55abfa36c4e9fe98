//! Asks one DNS server for a name's addresses, as a pod's resolver asks the cluster's.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::net::UdpSocket;

use super::Failure;
use crate::model::time::no_answer_within;

const ATTEMPTS: u32 = 2;

/// Whether the name has an address of either family. An error is the server's failure.
pub async fn has_address(
    server: SocketAddr,
    name: &str,
    timeout: Duration,
) -> Result<bool, Failure> {
    Ok(
        ask(server, name, TYPE::A, timeout).await?
            || ask(server, name, TYPE::AAAA, timeout).await?,
    )
}

async fn ask(
    server: SocketAddr,
    name: &str,
    kind: TYPE,
    timeout: Duration,
) -> Result<bool, Failure> {
    let own = |error: &dyn std::fmt::Display| Failure::CannotAsk(error.to_string());
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let question = Question::new(
        Name::new_unchecked(name),
        kind.into(),
        CLASS::IN.into(),
        false,
    );
    query.questions.push(question);
    let request = query.build_bytes_vec().map_err(|error| own(&error))?;
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await.map_err(|it| own(&it))?;
    for _ in 0..ATTEMPTS {
        let reply = exchange(&socket, server, &request, query.id());
        if let Ok(reply) = tokio::time::timeout(timeout / ATTEMPTS, reply).await {
            return reply.map_err(|error| Failure::Unhealthy(error.to_string()));
        }
    }
    Err(Failure::Unhealthy(no_answer_within(timeout)))
}

async fn exchange(
    socket: &UdpSocket,
    server: SocketAddr,
    request: &[u8],
    id: u16,
) -> io::Result<bool> {
    socket.connect(server).await?;
    socket.send(request).await?;
    let mut buffer = [0; 1500];
    loop {
        let length = socket.recv(&mut buffer).await?;
        let reply = Packet::parse(&buffer[..length]).ok();
        let Some(reply) = reply.filter(|it| it.id() == id && it.has_flags(PacketFlag::RESPONSE))
        else {
            continue;
        };
        // An answer that is too long for a datagram has addresses.
        let has_any = reply.has_flags(PacketFlag::TRUNCATION)
            || (reply.answers.iter())
                .any(|it| matches!(it.rdata.type_code(), TYPE::A | TYPE::AAAA));
        return match reply.rcode() {
            RCODE::NoError => Ok(has_any),
            RCODE::NameError => Ok(false),
            code => Err(io::Error::other(format!("the answer is {code:?}"))),
        };
    }
}
