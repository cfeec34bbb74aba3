//! Logging in, with no password, a clear one, MD5 or SCRAM.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::message::frontend;
use rowtide_pipeline::Error;
use sqlx::postgres::PgConnectOptions;

use super::errors::classify;
use super::scram::Scram;
use super::socket;
use super::wire::Wire;
use crate::Address;
use crate::sql::Failure;

// The codes of the server's requests.
const ACCEPTED: u32 = 0;
const CLEAR_PASSWORD: u32 = 3;
const MD5_PASSWORD: u32 = 5;
const SASL_BEGIN: u32 = 10;
const SASL_CHALLENGE: u32 = 11;
const SASL_OUTCOME: u32 = 12;

const MECHANISM: &str = "SCRAM-SHA-256";

/// Gives the connection, and the time zone that the server reports for it. `settings` outrank those of `options`.
pub(super) async fn log_in(
    address: &Address,
    options: &PgConnectOptions,
    settings: &[(&str, &str)],
) -> Result<(Wire, Option<String>), Failure> {
    let socket = socket::connect(address, options).await.map_err(|error| classify(address, error))?;
    let mut wire = Wire::new(address, socket);
    let user = options.get_username();
    let mut parameters = vec![("user", user), ("database", options.get_database().unwrap_or(user))];
    parameters.extend(options.get_application_name().map(|name| ("application_name", name)));
    parameters.extend(options.get_options().map(|text| ("options", text)));
    parameters.extend(settings);
    wire.send(|output| frontend::startup_message(parameters, output)).await?;
    authenticate(&mut wire, user, &socket::password(options).unwrap_or_default()).await?;
    let mut zone = None;
    loop {
        match wire.receive().await? {
            (b'Z', _) => return Ok((wire, zone)),
            (b'S', status) => {
                let name = status.strip_prefix(b"TimeZone\0").and_then(|name| name.strip_suffix(b"\0"));
                zone = name.map(|name| String::from_utf8_lossy(name).into_owned()).or(zone);
            }
            _ => {}
        }
    }
}

async fn authenticate(wire: &mut Wire, user: &str, password: &[u8]) -> Result<(), Failure> {
    match request(wire).await? {
        (ACCEPTED, _) => return Ok(()),
        (CLEAR_PASSWORD, _) => wire.send(|output| frontend::password_message(password, output)).await?,
        (MD5_PASSWORD, salt) if let Ok(salt) = salt[..].try_into() => {
            let hash = md5_hash(user.as_bytes(), password, salt);
            wire.send(|output| frontend::password_message(hash.as_bytes(), output)).await?;
        }
        (SASL_BEGIN, names) if names.split(|byte| *byte == 0).any(|name| name == MECHANISM.as_bytes()) => {
            exchange_proofs(wire, password).await?;
        }
        _ => return Err(refusal(wire, "it asks for a way of logging in that rowtide lacks")),
    }
    match request(wire).await? {
        (ACCEPTED, _) => Ok(()),
        _ => Err(refusal(wire, "it asks for the password a second time")),
    }
}

async fn exchange_proofs(wire: &mut Wire, password: &[u8]) -> Result<(), Failure> {
    const BROKEN_OFF: &str = "it broke the SCRAM exchange off";
    let scram = Scram::new().map_err(|why| refusal(wire, why))?;
    let first = scram.first_message();
    wire.send(|output| frontend::sasl_initial_response(MECHANISM, first.as_bytes(), output)).await?;
    let (SASL_CHALLENGE, challenge) = request(wire).await? else { return Err(refusal(wire, BROKEN_OFF)) };
    // Hashing the password can take seconds, during which leases must still be renewed.
    let password = password.to_vec();
    let hashed = tokio::task::spawn_blocking(move || scram.final_message(&password, &challenge)).await;
    let (answer, proof) = hashed.unwrap_or(Err("the login was cut short")).map_err(|why| refusal(wire, why))?;
    wire.send(|output| frontend::sasl_response(answer.as_bytes(), output)).await?;
    let (SASL_OUTCOME, outcome) = request(wire).await? else { return Err(refusal(wire, BROKEN_OFF)) };
    proof.verify(&outcome).map_err(|why| refusal(wire, why))
}

/// The code and the body of the server's next request.
async fn request(wire: &mut Wire) -> Result<(u32, Vec<u8>), Failure> {
    loop {
        match wire.receive().await? {
            (b'R', [a, b, c, d, body @ ..]) => return Ok((u32::from_be_bytes([*a, *b, *c, *d]), body.to_vec())),
            (b'N' | b'S', _) => {}
            _ => return Err(wire.broken(&"it does not speak PostgreSQL's protocol")),
        }
    }
}

fn refusal(wire: &Wire, why: &str) -> Failure {
    let next_step = "Check the user's password, and that pg_hba.conf asks for a password or a certificate";
    Error::usage(format!("{}: {why}", wire.address), next_step).into()
}
