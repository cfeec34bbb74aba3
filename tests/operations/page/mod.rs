//! The status page, in a real browser and against a running `sync`.

mod browser;

use serde_json::json;

use self::browser::{Browser, FOREIGN_HOST};
use super::metrics::metrics_address;
use crate::support::{Process, Proxy, World};

const TAG: &str = "<img src=x onerror=alert(1)>";
const NAMES: &str = "[...document.querySelectorAll('td.name')].map((cell) => cell.innerText)";

async fn served_address(sync: &mut Process) -> String {
    sync.wait_for_log("the status page on").await;
    metrics_address(sync)
}

/// Neither on a phone in the dark nor on a desk may it need to be scrolled sideways.
async fn look_at_both_widths(browser: &Browser, name: &str) {
    let mut backgrounds = Vec::new();
    for (width, scheme) in [(375, "dark"), (1280, "light")] {
        browser.emulate(width, scheme).await;
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await, true, "{width}");
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor").await);
        browser.screenshot(&format!("{name}-{width}")).await;
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
}

#[tokio::test]
async fn it_shows_a_backfill_a_parked_row_a_stopped_table_an_outage_and_a_lost_process() {
    let world = World::new().await;
    let sql = format!(
        "CREATE TABLE orders (id int PRIMARY KEY, updated_at timestamptz NOT NULL DEFAULT now() - interval '1 day');
         CREATE INDEX ON orders (updated_at, id);
         INSERT INTO orders SELECT generate_series(1, 100000);
         CREATE TABLE prices (sku text PRIMARY KEY, price numeric(5, 2));
         CREATE TABLE coupons (id int PRIMARY KEY);
         CREATE TABLE \"{TAG}\" (id int PRIMARY KEY)"
    );
    world.source.execute(&sql).await;
    world.config("metrics = 0\nmax_rows_per_second = 300\nbatch_rows = 100");
    let (browser, target) = (Browser::start().await, Proxy::to(&world.target_url).await);
    let mut sync = world.rowtide("sync").target(&target.url).spawn();
    browser.open(&format!("http://{}/", served_address(&mut sync).await)).await;
    browser.wait_for("#headline", "All is well; 1 table still being copied").await;
    browser.wait_for("#rows", "min left").await;
    assert_eq!(browser.evaluate("document.querySelector('progress').value > 0").await, true);
    assert_eq!(browser.evaluate("document.querySelector('svg path').getAttribute('d').length > 0").await, true);
    assert!(browser.text("#rows").await.contains(TAG));

    world.source.execute("INSERT INTO prices VALUES ('<b>sku</b>', 'NaN')").await;
    browser.wait_for("#headline", "public.prices has 1 parked row").await;
    browser.press("public.prices").await;
    browser.wait_for(".detail", "<b>sku</b>").await;
    world.source.execute(&format!("DROP TABLE \"{TAG}\"")).await;
    browser.wait_for("#problems", &format!("{TAG} is stopped")).await;
    browser.wait_for("#problems", &format!("rowtide remove --table 'public.{TAG}' --yes")).await;
    browser.wait_for("#pipelines", "at most 300 rows a second").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('img, code b').length").await, 0);
    look_at_both_widths(&browser, "trouble").await;

    browser.type_into("#search", "following").await;
    browser.press("Table").await;
    assert_eq!(browser.evaluate(NAMES).await, json!(["public.coupons", "public.prices"]));
    browser.press("Table").await;
    assert_eq!(browser.evaluate(NAMES).await, json!(["public.prices", "public.coupons"]));
    assert_eq!(browser.errors().await, json!([]));

    target.go_down();
    browser.wait_for("#problems", "The target is down").await;
    look_at_both_widths(&browser, "outage").await;
    target.restore();
    browser.wait_for("#headline", "2 things need a look").await;
    let _killed = sync.kill().await;
    browser.wait_for("#headline", "The process does not answer").await;
}

#[tokio::test]
async fn under_a_foreign_name_keys_and_reasons_need_the_token() {
    let world = World::new().await;
    let sql =
        "CREATE TABLE prices (sku text PRIMARY KEY, price numeric(5, 2)); INSERT INTO prices VALUES ('sku-7', 'NaN')";
    world.source.execute(sql).await;
    world.config("metrics = 0\nmetrics_token = 'open-sesame'");
    let (browser, mut sync) = (Browser::start().await, world.spawn("sync"));
    let address = served_address(&mut sync).await.replace("127.0.0.1", FOREIGN_HOST);
    browser.open(&format!("http://{address}/")).await;
    browser.wait_for("#headline", "public.prices has 1 parked row").await;
    browser.press("public.prices").await;
    browser.wait_for(".detail", "shows their keys and reasons").await;
    let answer = "fetch('table.json?pipeline=default&table=public.prices').then((answer) => answer.json())";
    assert_eq!(browser.evaluate(answer).await["parked"], json!(null));

    browser.type_into("#token", "open-").await;
    browser.press("Show").await;
    browser.wait_for("#locked", "That is not the token").await;
    assert!(!browser.text("body").await.contains("sku-7"));
    browser.type_into("#token", "sesame").await;
    browser.press("Show").await;
    browser.wait_for(".detail", "sku-7").await;
    sync.stop().await.succeeds().never_mentions("open-sesame");
}
