//! What each Kafka error means for rowtide. Whatever is not listed needs a person.

use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode as Code;
use rowtide_pipeline::{Class, Error};

use crate::Address;

pub(super) fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::Transaction(error) => error.code(),
        error => error.rdkafka_error_code().unwrap_or(Code::Unknown),
    }
}

/// Whether another producer has taken this one's transactional id.
pub(super) fn is_fenced(code: Code) -> bool {
    matches!(code, Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch)
}

/// Whether the broker's access rules forbid it.
pub(super) fn is_forbidden(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
    )
}

/// A reader that is told its partitions needs no group, but the driver asks after one anyway.
pub(super) fn is_about_a_group(error: &KafkaError) -> bool {
    code_of(error) == Code::GroupAuthorizationFailed
}

pub(super) fn classify(address: &Address, code: Code, words: &dyn std::fmt::Display) -> Error {
    let about = |class, next_step: &str| Error::new(class, format!("{address}: {words}")).next(next_step);
    match code {
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            about(Class::Usage, "Check the user, the password and sasl.mechanism in the URL")
        }
        Code::SSL => about(Class::Usage, "Check security.protocol and ssl.ca.location in the URL"),
        _ if is_forbidden(code) => about(
            Class::NeedsPerson,
            "Allow this user the topics, groups and transactional ids that start with the prefix",
        ),
        Code::InvalidConfig | Code::InvalidReplicationFactor | Code::InvalidPartitions | Code::PolicyViolation => {
            about(Class::Usage, "Check partitions, replication and each topic-config.NAME in the URL")
        }
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            about(Class::NeedsPerson, "Raise the topic's max.message.bytes, or lower batch.size in the URL")
        }
        Code::UnknownTopicOrPartition
        | Code::UnknownTopic
        | Code::UnknownTopicId
        | Code::InconsistentTopicId
        | Code::UnknownPartition
        | Code::AutoOffsetReset
        | Code::OffsetOutOfRange => about(Class::Changed, "Check that the topic still exists"),
        // Brokers that cannot be reached, or are handing their work over.
        Code::BrokerTransportFailure
        | Code::AllBrokersDown
        | Code::Resolve
        | Code::NetworkException
        | Code::BrokerNotAvailable
        | Code::DestroyBroker
        | Code::Retry
        | Code::OperationTimedOut
        | Code::TimedOutQueue
        | Code::RequestTimedOut
        | Code::MessageTimedOut
        | Code::WaitingForCoordinator
        | Code::LeaderNotAvailable
        | Code::NotLeaderForPartition
        | Code::ReplicaNotAvailable
        | Code::OffsetNotAvailable
        | Code::NotController
        | Code::FencedLeaderEpoch
        | Code::UnknownLeaderEpoch
        | Code::NotEnoughReplicas
        | Code::NotEnoughReplicasAfterAppend
        | Code::KafkaStorageError
        | Code::CoordinatorLoadInProgress
        | Code::CoordinatorNotAvailable
        | Code::NotCoordinator
        | Code::RebalanceInProgress
        | Code::IllegalGeneration
        | Code::UnknownMemberId
        | Code::UnstableOffsetCommit
        | Code::ThrottlingQuotaExceeded
        | Code::PollExceeded => about(Class::Transient, "Check its host and port, and that it is running"),
        // A transaction that is over. A new producer begins another.
        Code::ConcurrentTransactions
        | Code::InvalidTransactionalState
        | Code::TransactionAbortable
        | Code::InvalidProducerIdMapping
        | Code::UnknownProducerId
        | Code::OutOfOrderSequenceNumber
        | Code::State
        | Code::Fatal
        | Code::Inconsistent
        | Code::PurgeQueue
        | Code::PurgeInflight => about(Class::Transient, "Run it again"),
        _ if is_fenced(code) => {
            about(Class::Transient, "Another process is producing for this pipeline; they take turns")
        }
        _ => about(Class::NeedsPerson, "See the broker's log"),
    }
}
