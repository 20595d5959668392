//! The OpenAPI document, the catalogue of errors, and schemathesis.

use crate::support::*;

#[tokio::test]
async fn the_document_describes_the_resources_and_every_code_is_catalogued() {
    let world = World::household("").await;
    let document = world.serve().await.get("/openapi.json", "").await;
    let grocery = &document.json["components"]["schemas"]["record.grocery"]["properties"];
    assert_eq!(grocery["checked"]["type"], json!(["boolean"]));
    assert!(!document.text.contains("internal_note"));
    assert!(document.json["paths"]["/api/aep/groceries/{grocery}"]["patch"].is_object());
    let catalogue = std::fs::read_to_string(source("docs/errors.md")).unwrap();
    for code in document.json["components"]["schemas"]["Code"]["enum"].as_array().unwrap() {
        assert_contains(&catalogue, &format!("`{}`", code.as_str().unwrap()));
    }
}

#[tokio::test]
async fn schemathesis_finds_no_server_error() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let key = world.rowcast(&["key", "create", "--name", "fuzz"]).await.unwrap();
    let pinned = "[parameters]\n'path.tenant' = 'birch'\n'path.grocery' = '2'";
    std::fs::write(world.folder.path().join("schemathesis.toml"), pinned).unwrap();
    for (token, paths) in [(jwt("maple", "sam"), "^/(api/aep|v1/[^e])"), (key, "^/api/tenants")] {
        let mut command = Command::new("schemathesis");
        command
            .current_dir(&world.folder)
            .env("NO_PROXY", "127.0.0.1")
            .args(["run", &format!("{}/openapi.json", gateway.url)]);
        command.args([
            "-H",
            &format!("Authorization: Bearer {token}"),
            "--include-path-regex",
            paths,
            "--seed",
            "1",
            "-n",
            "25",
        ]);
        command.args(["--checks", "not_a_server_error,response_schema_conformance", "--phases", "coverage,fuzzing"]);
        Program::run(&mut command).await;
    }
    for status in ["200", "201", "400"] {
        assert!(gateway.metric(&format!("rowcast_http_responses_total{{status=\"{status}\"}}")).await > 5.0);
    }
}
