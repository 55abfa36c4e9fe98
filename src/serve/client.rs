//! Who may read names and log lines: root and the agent's own user, on this node.

use std::net::SocketAddr;

use nix::unistd::Uid;

use crate::host::peer;

/// The two ends of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl Client {
    pub fn is_on_loopback(self) -> bool {
        self.local.ip().to_canonical().is_loopback()
    }

    /// The error is the body of a 403.
    pub fn require_privilege(self) -> Result<(), String> {
        let who = match peer::user(self.local, self.peer) {
            Ok(Some(user)) if user.is_root() || user == Uid::effective() => return Ok(()),
            Ok(Some(user)) => format!("this client has the user ID {user}"),
            Ok(None) => "this client is not in the node's network namespace".to_owned(),
            Err(error) => format!("this client's user cannot be told: {error}"),
        };
        Err(format!(
            "this route is only for root and the agent's own user on the node, and {who}\n"
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn our_own_user_is_served_and_a_peer_with_no_socket_here_is_told_why_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let stream = TcpStream::connect(local).unwrap();
        let ask = |peer| Client { local, peer }.require_privilege();
        assert_eq!(ask(stream.local_addr().unwrap()), Ok(()));
        let refusal = ask(([192, 0, 2, 1], 40_000).into()).unwrap_err();
        assert!(refusal.contains("only for root and the agent's own user"));
    }
}
