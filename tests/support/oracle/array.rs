//! Reads PostgreSQL's text form of an array.

/// Rewrites `{{1,NULL},{"a b",c}}` as nested JSON arrays, with `element` giving each element's JSON.
pub fn to_json(text: &str, delimiter: char, element: impl Fn(&str) -> String) -> String {
    // JSON has no place for a prefix of bounds, as in `[0:1]={1,2}`.
    let mut characters = text.chars().skip_while(|&character| character != '{').peekable();
    let mut json = String::new();
    while let Some(character) = characters.next() {
        match character {
            '{' => json.push('['),
            '}' => json.push(']'),
            _ if character == delimiter => json.push(','),
            '"' => {
                let mut quoted = String::new();
                while let Some(character) = characters.next().filter(|&character| character != '"') {
                    quoted.extend(if character == '\\' { characters.next() } else { Some(character) });
                }
                json += &element(&quoted);
            }
            _ => {
                let mut bare = String::from(character);
                while let Some(character) = characters.next_if(|&next| next != delimiter && next != '}') {
                    bare.push(character);
                }
                json += &if bare == "NULL" { "null".to_owned() } else { element(&bare) };
            }
        }
    }
    json
}
