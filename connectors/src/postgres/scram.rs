//! The client's side of SCRAM-SHA-256 (RFC 5802 and 7677), without channel binding.
//!
//! postgres-protocol has this too, but refuses a password of over 100,000 iterations, and 600,000 are widely advised.

use std::borrow::Cow;
use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::rand::{SystemRandom, generate};
use ring::{digest, hmac, pbkdf2};

/// Some seconds of work. A server must not be able to keep the client busy for ever.
const MOST_ITERATIONS: u32 = 10_000_000;
const MALFORMED: &str = "its SCRAM message is malformed";

pub(super) struct Scram {
    nonce: String,
}

/// What the server must sign, to prove that it knows the password too.
pub(super) struct ServerProof {
    key: hmac::Key,
    conversation: String,
}

impl Scram {
    pub fn new() -> Result<Self, &'static str> {
        let random = generate::<[u8; 18]>(&SystemRandom::new()).map_err(|_| "this system gives no random numbers")?;
        Ok(Self { nonce: BASE64_STANDARD.encode(random.expose()) })
    }

    /// The user's name is left empty, as PostgreSQL takes it from the start-up message.
    pub fn first_message(&self) -> String {
        format!("n,,n=,r={}", self.nonce)
    }

    /// Answers the server's `challenge`.
    pub fn final_message(self, password: &[u8], challenge: &[u8]) -> Result<(String, ServerProof), &'static str> {
        let challenge = str::from_utf8(challenge).map_err(|_| MALFORMED)?;
        let attribute = |name| challenge.split(',').find_map(|part| part.strip_prefix(name)).ok_or(MALFORMED);
        let nonce = Some(attribute("r=")?).filter(|nonce| nonce.starts_with(&self.nonce)).ok_or(MALFORMED)?;
        let salt = BASE64_STANDARD.decode(attribute("s=")?).map_err(|_| MALFORMED)?;
        let iterations: NonZeroU32 = attribute("i=")?.parse().map_err(|_| MALFORMED)?;
        if iterations.get() > MOST_ITERATIONS {
            return Err("the password was set with `scram_iterations` above 10,000,000");
        }
        // As the server does, a password that cannot be normalised is taken as it is.
        let normalised = str::from_utf8(password).ok().and_then(|text| stringprep::saslprep(text).ok());
        let normalised = normalised.filter(|text| !text.is_empty());
        let password = normalised.map_or(password.into(), |text| Cow::<[u8]>::Owned(text.into_owned().into_bytes()));
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, &password, &mut salted);

        let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let [client_key, server_key] = [b"Client Key", b"Server Key"].map(|name| hmac::sign(&key(&salted), name));
        // `biws` is the first message's `n,,` in base 64.
        let answer = format!("c=biws,r={nonce}");
        let conversation = format!("n=,r={},{challenge},{answer}", self.nonce);
        let stored_key = digest::digest(&digest::SHA256, client_key.as_ref());
        let signature = hmac::sign(&key(stored_key.as_ref()), conversation.as_bytes());
        let proof: Vec<_> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask).collect();
        let message = format!("{answer},p={}", BASE64_STANDARD.encode(proof));
        Ok((message, ServerProof { key: key(server_key.as_ref()), conversation }))
    }
}

impl ServerProof {
    pub fn verify(&self, outcome: &[u8]) -> Result<(), &'static str> {
        let signature = outcome.strip_prefix(b"v=").and_then(|text| BASE64_STANDARD.decode(text).ok());
        hmac::verify(&self.key, self.conversation.as_bytes(), &signature.ok_or(MALFORMED)?)
            .map_err(|_| "it could not prove that it knows the password")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_replays_a_nonce_asks_for_endless_work_or_forges_its_proof_is_refused() {
        let answer = |challenge: &str| Scram { nonce: "ours".into() }.final_message(b"secret", challenge.as_bytes());
        assert!(answer("r=theirs,s=c2FsdA==,i=1").is_err());
        assert!(answer("r=ours+,s=c2FsdA==,i=10000001").is_err());
        let (_, proof) = answer("r=ours+,s=c2FsdA==,i=1").unwrap();
        assert!(proof.verify(format!("v={}", BASE64_STANDARD.encode([0; 32])).as_bytes()).is_err());
    }
}
