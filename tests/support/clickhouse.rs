//! ClickHouse's HTTP interface, read as text.

use url::Url;

use super::session::RawRow;

/// Reads see each row's newest version, changes are done when their statement is, and decimals keep their scale.
const SETTINGS: &str = "final=1&mutations_sync=2&async_insert=0&output_format_decimal_trailing_zeros=1";

pub(super) struct ClickHouse {
    client: reqwest::Client,
    url: Url,
}

impl ClickHouse {
    pub fn at(url: &Url) -> Self {
        #[expect(deprecated, reason = "it is the provider that rowtide is built with")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut http: Url = url.as_str().replacen("clickhouse", "http", 1).parse().expect("a URL");
        http.set_query(Some(SETTINGS));
        http.query_pairs_mut().extend_pairs(url.path().strip_prefix('/').map(|database| ("database", database)));
        http.set_path("/");
        // A connection would outlive the runtime of the test that made it.
        let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        let client = if http.scheme() == "http" { client.tls_certs_only([]) } else { client };
        Self { client: client.build().expect("an HTTP client"), url: http }
    }

    /// Statements are told apart by a semicolon before a space or a line end.
    pub async fn query(&self, sql: &str) -> Result<Vec<RawRow>, Box<dyn std::error::Error + Send + Sync>> {
        let mut rows = Vec::new();
        for statement in sql.split(";\n").flat_map(|line| line.split("; ")) {
            let response = self.client.post(self.url.clone()).body(statement.to_owned()).send().await?;
            let (status, body) = (response.status(), response.bytes().await?);
            if status != 200 {
                return Err(String::from_utf8_lossy(&body).into());
            }
            let lines = body.strip_suffix(b"\n").into_iter().flat_map(|lines| lines.split(|byte| *byte == b'\n'));
            rows.extend(lines.map(|line| line.split(|byte| *byte == b'\t').map(unescaped).collect::<RawRow>()));
        }
        Ok(rows)
    }
}

fn unescaped(field: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = field.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes
            .next()
            .map(|mark| b"bfnrt0".iter().position(|known| *known == mark).map_or(mark, |at| b"\x08\x0c\n\r\t\0"[at])),
        plain => Some(plain),
    };
    (field != br"\N").then(|| std::iter::from_fn(next).collect())
}
