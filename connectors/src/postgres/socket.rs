//! A socket to the server, with TLS as the URL asks. sqlx reads the URL and the password file, and checks certificates.

use std::env;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx_core::net::tls::{self, CertificateInput, TlsConfig};
use sqlx_core::net::{Socket, SocketHost, SocketIntoBox, connect_tcp, connect_uds};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::Address;

/// The protocol's request for TLS: the message's length, and a fixed code.
const TLS_REQUEST: [[u8; 4]; 2] = [8u32.to_be_bytes(), 80_877_103u32.to_be_bytes()];

pub(super) async fn connect(address: &Address, options: &PgConnectOptions) -> sqlx::Result<Stream> {
    secure(address, options, open(address, options).await?).await
}

/// sqlx gives out the password, which may be from ~/.pgpass, only in a URL. Odd names would spoil that.
pub(super) fn password(options: &PgConnectOptions) -> Option<Vec<u8>> {
    let url = options.clone().username("user").host("host").to_url_lossy();
    url.password().map(|password| percent_decode_str(password).collect())
}

/// A URL's parameter, or else its variable, as sqlx takes them.
fn setting(address: &Address, name: &str) -> Option<String> {
    address.parameter(&[name]).or_else(|| env::var(format!("PG{}", name.to_uppercase())).ok())
}

// sqlx's futures are boxed here and below, as the compiler cannot otherwise prove them `Send`.
async fn open(address: &Address, options: &PgConnectOptions) -> sqlx::Result<Stream> {
    let (host, port) = (options.get_host(), options.get_port());
    let folder = options.get_socket().cloned().or_else(|| host.starts_with('/').then(|| host.into()));
    Ok(Stream(match folder {
        Some(folder) => connect_uds(folder.join(format!(".s.PGSQL.{port}")), SocketIntoBox).await?,
        None => {
            let number = setting(address, "hostaddr").filter(|text| text.parse::<IpAddr>().is_ok());
            let host = &number.unwrap_or_else(|| host.to_owned());
            connect_tcp(SocketHost::Str(host), port, SocketIntoBox).boxed().await?
        }
    }))
}

async fn secure(address: &Address, options: &PgConnectOptions, mut stream: Stream) -> sqlx::Result<Stream> {
    let mode = options.get_ssl_mode();
    if matches!(mode, PgSslMode::Disable | PgSslMode::Allow) {
        return Ok(stream);
    }
    stream.write_all(TLS_REQUEST.as_flattened()).await?;
    match (stream.read_u8().await?, mode) {
        (b'S', _) => {}
        (b'N', PgSslMode::Prefer) => return Ok(stream),
        (b'N', _) => return Err(sqlx::Error::Tls("server does not support TLS".into())),
        _ => return Err(sqlx::Error::Protocol("it does not speak PostgreSQL's protocol".into())),
    }
    let [authority, certificate, key] =
        ["sslrootcert", "sslcert", "sslkey"].map(|name| setting(address, name).map(CertificateInput::from));
    let config = TlsConfig {
        accept_invalid_certs: !matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull),
        accept_invalid_hostnames: !matches!(mode, PgSslMode::VerifyFull),
        root_cert_path: authority.as_ref(),
        client_cert_path: certificate.as_ref(),
        client_key_path: key.as_ref(),
    };
    let connector = tls::connector(config).boxed().await?;
    let host = options.get_host().trim_matches(['[', ']']);
    tls::handshake(stream.0, host, &connector, SocketIntoBox).boxed().await.map(Stream)
}

/// sqlx's socket under tokio's traits.
pub(super) struct Stream(Box<dyn Socket>);

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            match self.0.try_read(&mut buffer.initialize_unfilled()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => ready!(self.0.poll_read_ready(context))?,
                read => return Poll::Ready(read.map(|bytes| buffer.advance(bytes))),
            }
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            match self.0.try_write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => ready!(self.0.poll_write_ready(context))?,
                written => return Poll::Ready(written),
            }
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_shutdown(context)
    }
}
