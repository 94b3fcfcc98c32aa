//! A spoke on a kernel socket. It runs the real handshake, and can then send arbitrary frames.

use std::net::UdpSocket;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use braid_bench::lab::{HUB, RIGHT, Sites};
use braid_transport::handshake::{
    Arrival, Endpoint, EndpointConfig, Event, KeyMaterial, Message, Noise, PathParameters, PeerConfig,
};
use braid_transport::{Instant, KeyId, PathId, PrivateKey, PublicKey};
use etherparse::PacketBuilder;

use crate::support::append_to_file;

const REPLY_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Spoke {
    pub socket: UdpSocket,
    /// Its LAN is `172.20.N.0/24`.
    pub number: u8,
    key: PrivateKey,
    hub_key: PublicKey,
    /// It announces all sixteen paths. Its clock stands still, because each attempt is requested explicitly.
    endpoint: Mutex<Endpoint<()>>,
}

/// The result of a handshake.
pub struct SpokePath(KeyMaterial);

/// Makes `endpoint` start a handshake on path `number`, and returns the initiation.
fn start_handshake(endpoint: &mut Endpoint<()>, number: u8) -> Result<Vec<u8>> {
    endpoint.peer_mut(0).context("the endpoint has no peer")?.request_handshakes(Instant::ZERO);
    endpoint.handle_timeout(Instant::ZERO, |request| (request.path.number() == number).then_some(()));
    Ok(endpoint.poll_transmit().context("the endpoint sent no initiation")?.message)
}

impl Spoke {
    /// Creates `count` spokes, and adds them to the hub's file if `is_configured`.
    pub fn create_many(sites: &Sites, count: u8, is_configured: bool) -> Result<Vec<Self>> {
        let hub_key = braid_config::keys::read_key_file(&sites.hub_config.with_extension("key"))?.public();
        let create_spoke = |number| {
            let (key, address) = (PrivateKey::generate(), format!("10.200.0.{}", 100 + u16::from(number)));
            sites.isp.run_script(&format!("ip addr replace {address}/24 dev hub"))?;
            let socket = sites.isp.enter(|| Ok(UdpSocket::bind((address, 0))?))?;
            socket.connect(HUB)?;
            if is_configured {
                let public_key = key.public();
                let table = format!(
                    "[peer.s{number}]\npublic_key = '{public_key}'\nroutes = ['172.20.{number}.0/24']\n"
                );
                append_to_file(&sites.hub_config, &table)?;
            }
            let mut endpoint = Endpoint::new(Instant::ZERO, EndpointConfig::new(key.clone()), rand::random());
            let hub = endpoint.insert_peer(0, PeerConfig::new(hub_key));
            for path in 0..PathId::PER_SIDE as u8 {
                let parameters =
                    PathParameters { name: char::from(b'a' + path).into(), ..Default::default() };
                hub.set_path(Instant::ZERO, hub.local_path_id(path), parameters);
            }
            Ok(Self { socket, number, key, hub_key, endpoint: Mutex::new(endpoint) })
        };
        (0..count).map(create_spoke).collect()
    }

    /// A fresh initiation for path 0.
    pub fn create_initiation(&self) -> Result<Vec<u8>> {
        start_handshake(&mut self.endpoint.lock().unwrap(), 0)
    }

    /// Sends an authentic initiation with an arbitrary `payload`, and returns the state that decrypts the reply.
    pub fn send_initiation_payload(&self, payload: &[u8]) -> Result<Noise> {
        let mut noise = Noise::new_initiator(&self.key, &self.hub_key);
        let ciphertext = noise.write_message(payload).context("the payload is too long")?;
        self.socket.send(&Message::new_initiation(&self.hub_key, &ciphertext, None).encode())?;
        Ok(noise)
    }

    /// Opens path `number`, in at most `max_attempts` handshakes.
    pub fn open_path(&self, number: u8, max_attempts: usize) -> Result<SpokePath> {
        self.socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        (0..max_attempts).find_map(|_| self.run_handshake(number).ok()).context("the hub does not respond")
    }

    fn run_handshake(&self, number: u8) -> Result<SpokePath> {
        let mut endpoint = self.endpoint.lock().unwrap();
        self.socket.send(&start_handshake(&mut endpoint, number)?)?;
        // The hub's pings on other paths restart the socket's timeout, so the attempt needs its own.
        let (sent_at, mut buffer) = (std::time::Instant::now(), [0; 2048]);
        let mut receive_payload = || {
            ensure!(sent_at.elapsed() < REPLY_TIMEOUT, "no reply within {REPLY_TIMEOUT:?}");
            let len = self.socket.recv(&mut buffer)?;
            Ok(buffer[..len].to_vec())
        };
        while endpoint.handle_message(Instant::ZERO, Arrival::InitiatorPort, &receive_payload()?).is_err() {}
        let Some((_, Event::PathEstablished(path))) = endpoint.poll_event() else {
            return Err(anyhow!("the hub requires a cookie, or has restarted"));
        };
        self.socket.send(&endpoint.poll_transmit().context("the endpoint sent no confirmation")?.message)?;
        // The hub sends a ping once it has installed the keys.
        while KeyId::from_datagram(&receive_payload()?) != Some(path.keys.local_id) {}
        Ok(SpokePath(path.keys))
    }
}

impl SpokePath {
    /// An authentic datagram with packet number `number` and arbitrary `frames`.
    pub fn seal_datagram(&self, number: u32, frames: &[u8]) -> Vec<u8> {
        let (mut body, mut tag, mut nonce) = (frames.to_vec(), [0; 16], [0; 12]);
        nonce[8..].copy_from_slice(&number.to_be_bytes());
        dpdk_gcm::Key::new(&self.0.send_key).seal(&nonce, &mut body, &mut tag);
        [&self.0.remote_id.to_bits().to_be_bytes()[..], &number.to_be_bytes(), &body, &tag].concat()
    }

    pub fn path_index(&self) -> u8 {
        self.0.local_id.path().index() as u8
    }
}

/// A UDP packet for port 9 of the host behind the hub.
pub fn create_packet(source: [u8; 4], port: u16, payload: &[u8]) -> Result<Vec<u8>> {
    let (mut bytes, to) = (Vec::new(), RIGHT.parse::<std::net::Ipv4Addr>()?);
    PacketBuilder::ipv4(source, to.octets(), 64).udp(port, 9).write(&mut bytes, payload)?;
    Ok(bytes)
}
