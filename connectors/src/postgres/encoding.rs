//! Finds out which characters of a database's encoding have no exact form in UTF-8.

use rowtide_pipeline::Result;

use super::POSTGRES;
use crate::source::{Encoding, Part};
use crate::sql::Session;

/// In SQL_ASCII each byte is a character, and the server requires what it sends to be well-formed UTF-8.
const WELL_FORMED_UTF8: &str = r"^(?:[\x01-\x7f]|[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf]|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf])[\x80-\xbf])*$";

/// Tries every code of one byte, or every EUC code of two or three, and lists those that are lost or merged.
const PROBE: &str = "DO $$ DECLARE
        own name := getdatabaseencoding();
        is_wide boolean := pg_encoding_max_length(pg_char_to_encoding(own)) > 1;
        code int; bytes bytea; lost int[] := '{}'; merged int[] := '{}';
    BEGIN
        FOR code IN
            SELECT byte FROM generate_series(128, 255) byte WHERE NOT is_wide UNION ALL
            SELECT shift * 65536 + high * 256 + low
            FROM unnest('{0,143}'::int[]) shift, generate_series(142, 254) high, generate_series(161, 254) low
            WHERE is_wide AND (high = 142 OR high > 160)
        LOOP
            bytes := decode(to_hex(code), 'hex');
            BEGIN
                IF convert(convert(bytes, own, 'UTF8'), 'UTF8', own) <> bytes THEN merged := merged || code; END IF;
            EXCEPTION
                WHEN untranslatable_character THEN lost := lost || code;
                WHEN character_not_in_repertoire THEN NULL;
            END;
        END LOOP;
        PERFORM set_config('rowtide.codes', json_build_array(lost, merged)::text, true);
    END $$;
    SELECT current_setting('rowtide.codes')";

/// `None` if all text in the encoding `name`, which is the database's, converts to UTF-8 and back.
pub(super) async fn limits(session: &mut Session, name: &str) -> Result<Option<Encoding>> {
    match name {
        "UTF8" | "LATIN1" => Ok(None),
        "SQL_ASCII" => Ok(Some(Encoding { converts: WELL_FORMED_UTF8.into(), round_trips: WELL_FORMED_UTF8.into() })),
        _ => {
            let codes = session.run(PROBE).await?.only_row()?.text(0);
            let [lost, merged]: [Vec<u32>; 2] = serde_json::from_str(&codes).unwrap_or_default();
            let both = [&lost[..], &merged].concat();
            Ok((!both.is_empty()).then(|| Encoding { converts: without(lost), round_trips: without(both) }))
        }
    }
}

/// A regular expression for text that has none of `codes`. There, a character's number is its bytes.
fn without(mut codes: Vec<u32>) -> String {
    if codes.is_empty() {
        return String::new();
    }
    codes.sort_unstable();
    let runs = codes.chunk_by(|left, right| left + 1 == *right);
    let ranges: String = runs.map(|run| format!(r"\x{:x}-\x{:x}", run[0], run[run.len() - 1])).collect();
    format!("^[^{ranges}]*$")
}

/// What to select for `value`, in the form that [`Encoding`] describes.
pub(super) fn printed(encoding: &Encoding, value: &str, part: Part) -> String {
    // Unlike a cast, `concat` prints a value as the server would send it.
    let text = format!("concat({value})");
    let (pattern, bytes) = if part == Part::Key {
        (&encoding.round_trips, format!(" || encode(convert_to({text}, getdatabaseencoding()), 'hex')"))
    } else {
        (&encoding.converts, String::new())
    };
    format!(
        "CASE WHEN num_nulls({value}) = 1 THEN NULL WHEN {text} COLLATE \"C\" ~ {} THEN 't' || {text} \
             ELSE 'x'{bytes} END",
        POSTGRES.text(pattern)
    )
}
