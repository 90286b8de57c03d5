//! Small messages between ranks that have no MPI. Each connects to rank 0, which passes on what all have sent.
//! Like NCCL's own sockets it has no authentication, and belongs on a private network.

use super::{check_agreement, timed_out};
use crate::error::{Error, Result};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

const GREETING: &str = "weft rendezvous 1";
const LONGEST_MESSAGE: usize = 64 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// A rank greets as soon as it has connected. Whatever else connects must not hold the others up.
const GREETING_WITHIN: Duration = Duration::from_secs(2);

pub struct Rendezvous {
    rank: usize,
    size: usize,
    timeout: Duration,
    /// On rank 0 the other ranks, in order, and on those rank 0.
    peers: Vec<TcpStream>,
}

fn send(mut stream: &TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u32).to_le_bytes(), message].concat())
}

fn receive(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = Some(u32::from_le_bytes(length) as usize).filter(|&length| length <= LONGEST_MESSAGE);
    let mut message = vec![0; length.ok_or(ErrorKind::InvalidData)?];
    stream.read_exact(&mut message).map(|()| message)
}

fn retrying<T>(deadline: Instant, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    while Instant::now() < deadline {
        match attempt() {
            Some(result) => return Some(result),
            None => std::thread::sleep(RETRY_AFTER),
        }
    }
    None
}

impl Rendezvous {
    pub fn meet(host: &str, port: u16, rank: usize, size: usize, timeout: Duration) -> Result<Rendezvous> {
        let (deadline, seconds) = (Instant::now() + timeout, timeout.as_secs_f64());
        let addresses =
            (host, port).to_socket_addrs().map_err(|error| invalid!("MASTER_ADDR '{host}' was not found: {error}"))?;
        let addresses: Vec<_> = addresses.collect();
        let peers = match rank {
            _ if size == 1 => Vec::new(),
            0 => welcome(&listen(host, addresses[0])?, size, deadline).map_err(|missing| {
                invalid!("rank {missing} of {size} did not connect to port {port} within {seconds} s")
            })?,
            _ => {
                let connect = |address| TcpStream::connect_timeout(address, GREETING_WITHIN).ok();
                let greet = |stream: &TcpStream| send(stream, format!("{GREETING} {size} {rank}").as_bytes()).is_ok();
                let stream = retrying(deadline, || addresses.iter().find_map(connect).filter(greet));
                vec![
                    stream
                        .ok_or_else(|| invalid!("rank 0 could not be reached at {host}:{port} within {seconds} s"))?,
                ]
            }
        };
        for peer in &peers {
            let set_up = peer
                .set_read_timeout(Some(timeout))
                .and(peer.set_write_timeout(Some(timeout)))
                .and(peer.set_nodelay(true));
            set_up.map_err(|error| invalid!("the rendezvous failed: {error}"))?;
        }
        Ok(Rendezvous { rank, size, timeout, peers })
    }

    pub fn exchange(&self, call: &str, message: &[u8]) -> Result<Vec<Vec<u8>>> {
        let calls = self.pass_round(call.as_bytes())?;
        check_agreement(&calls.iter().map(|call| String::from_utf8_lossy(call).into()).collect::<Vec<_>>())?;
        self.pass_round(message)
    }

    fn pass_round(&self, message: &[u8]) -> Result<Vec<Vec<u8>>> {
        if self.rank > 0 {
            let all =
                send(&self.peers[0], message).and_then(|()| (0..self.size).map(|_| receive(&self.peers[0])).collect());
            return all.map_err(|error| self.failure(0, error));
        }
        let mut all = vec![message.to_vec()];
        for (peer, rank) in self.peers.iter().zip(1..) {
            all.push(receive(peer).map_err(|error| self.failure(rank, error))?);
        }
        for (peer, rank) in self.peers.iter().zip(1..) {
            all.iter().try_for_each(|message| send(peer, message)).map_err(|error| self.failure(rank, error))?;
        }
        Ok(all)
    }

    /// Hangs up on all, so that they learn of it at once.
    fn failure(&self, rank: usize, error: io::Error) -> Error {
        self.peers.iter().for_each(|peer| _ = peer.shutdown(std::net::Shutdown::Both));
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => timed_out(self.timeout),
            _ => invalid!("rank {rank} has ended, or has lost another rank ({error})"),
        }
    }
}

/// A machine's own name often resolves to a loopback address there, so only an explicit one keeps the job local.
fn listen(host: &str, mut address: SocketAddr) -> Result<TcpListener> {
    if host != "localhost" && host.parse::<IpAddr>().is_err() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() });
    }
    let listener = TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|error| invalid!("rank 0 could not listen on {address}: {error}. Choose another MASTER_PORT"))
}

/// The other ranks' connections, or the first rank that is missing.
fn welcome(listener: &TcpListener, size: usize, deadline: Instant) -> std::result::Result<Vec<TcpStream>, usize> {
    let mut peers: Vec<Option<TcpStream>> = (1..size).map(|_| None).collect();
    let newcomer = || {
        let (stream, _) = listener.accept().ok()?;
        stream.set_nonblocking(false).and(stream.set_read_timeout(Some(GREETING_WITHIN))).ok()?;
        let greeting = String::from_utf8(receive(&stream).ok()?).ok()?;
        let rank: usize = greeting.strip_prefix(&format!("{GREETING} {size} "))?.parse().ok()?;
        (1..size).contains(&rank).then_some((rank, stream))
    };
    while let Some(missing) = peers.iter().position(Option::is_none) {
        let (rank, stream) = retrying(deadline, newcomer).ok_or(missing + 1)?;
        peers[rank - 1] = Some(stream);
    }
    Ok(peers.into_iter().flatten().collect())
}
