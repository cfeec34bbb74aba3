//! What each MySQL and MariaDB error means for rowtide. Whatever is not listed needs a person.

use mysql_async::{DriverError, IoError};
use rowtide_pipeline::{Class, Error};

use crate::Address;
use crate::sql::{Code, Failure, Fault, History, RAISE_TIME_LIMIT, is_tls_refusal, unreachable_server};

pub(super) fn classify(address: &Address, error: mysql_async::Error) -> Failure {
    let mysql_async::Error::Server(server) = &error else {
        return match &error {
            mysql_async::Error::Io(IoError::Io(io)) if !is_tls_refusal(io) => unreachable_server(address, io),
            mysql_async::Error::Driver(
                DriverError::ConnectionClosed | DriverError::PacketOutOfOrder | DriverError::UnexpectedPacket { .. },
            ) => unreachable_server(address, &"the connection was lost"),
            mysql_async::Error::Io(IoError::Io(io)) => {
                Error::usage(format!("{address}: {io}"), "Check the URL and its TLS parameters")
            }
            _ => Error::usage(format!("{address}: {error}"), "Check the URL and its TLS parameters"),
        }
        .into();
    };
    let words = server.message.clone();
    let code = Code::Number(server.code);
    let about =
        |class, next_step: &str| Error::new(class, format!("{address}: {words} ({code})")).next(next_step).into();
    let failure = match server.code {
        // The upsert's own check that it has met the row with its key.
        1690 if words.contains('~') => Failure::of_row(
            Fault::Duplicate,
            "another row holds its value in a second unique key, or has a key that the collation takes for this one"
                .into(),
        ),
        1062 | 1586 | 1859 => Failure::of_row(Fault::Duplicate, words),
        1216 | 1217 | 1451 | 1452 | 1761 | 1762 => Failure::of_row(Fault::Reference, words),
        // NULL, a row too large for a page, out of range, cut, unconvertible, bad geometry, no partition, a
        // trigger's SIGNAL.
        1048 | 1118 | 1264 | 1265 | 1267 | 1270 | 1271 | 1292 | 1300 | 1301 | 1366 | 1367 | 1406 | 1416 | 1525
        | 1526 | 1644 | 1690 => Failure::of_row(Fault::Value, words),
        // Bad or too deep JSON, a wrong SRID, a CHECK constraint, a character set that lacks a character.
        3140 | 3151 | 3157 | 3643 | 3819 | 3854 | 3988 | 4025 => Failure::of_row(Fault::Value, words),
        // A value that a generated column, a functional index or a spatial reference system cannot take.
        1441 | 1916 | 1918 | 1977 | 3037 | 3141 | 3156 | 3616 | 3617 | 3751 | 3752 | 3903..=3907 => {
            Failure::of_row(Fault::Value, words)
        }
        1045 | 1698 | 1130 | 1820 | 1862 | 3118 | 3955 | 4151 => {
            about(Class::Usage, "Check the user and password in the URL")
        }
        // A statement meets this while its database is dropped and made anew.
        1049 => about(Class::Changed, "Create the database, or check its name in the URL"),
        3159 => about(Class::Usage, "Remove ssl-mode=disabled from the URL"),
        1050 | 1054 | 1060 | 1061 | 1146 | 1364 => {
            about(Class::Changed, "Check that the table and its columns are as rowtide left them")
        }
        1044 | 1142 | 1143 | 1227 => about(Class::NeedsPerson, "Grant what `rowtide schema` prints"),
        // Deadlocks, lock timeouts, a table rebuilt meanwhile, a commit that a cluster refused.
        1020 | 1180 | 1205 | 1213 | 1412 | 1637 | 3100 | 3101 => about(Class::Transient, "Run it again"),
        1969 | 3024 => about(Class::Transient, RAISE_TIME_LIMIT),
        // Too many clients, shutdowns, lost and killed connections, a server that is read-only during a failover.
        1040
        | 1047
        | 1053
        | 1135
        | 1152
        | 1154
        | 1156
        | 1158..=1161
        | 1184
        | 1203
        | 1226
        | 1290
        | 1317
        | 1836
        | 1927
        | 3032
        | 3169
        | 4031 => about(Class::Transient, "Run it again once the server is ready"),
        // New connections learn the limit anew.
        1153 => about(Class::Transient, "Raise the server's max_allowed_packet"),
        // A full disk, which the server may also meet as a full table or a failed write.
        3 | 1021 | 1026 | 1114 | 3675 => about(Class::Transient, "Make room on the server's disk"),
        _ => about(Class::NeedsPerson, "See the server's log"),
    };
    Failure { code: Some(code), ..failure }
}

/// What keeps a connection from opening concerns no one table.
pub(super) fn while_connecting(failure: Failure, history: History) -> Error {
    // A database that was there before is probably being restored.
    if history == History::HasConnected && failure.has_number(&[1049]) {
        failure.error.classed(Class::Transient).next("Check that the database exists")
    } else if failure.has_number(&[1049]) {
        failure.error.classed(Class::Usage)
    } else if failure.error.is_about_one_table() {
        failure.error.classed(Class::Usage).next("Check the URL's user and database, and that the database exists")
    } else {
        failure.error
    }
}
