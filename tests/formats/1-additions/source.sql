-- The source of the other files in this folder.

CREATE TABLE plain (id int PRIMARY KEY, note text);
INSERT INTO plain VALUES (1, 'first'), (2, 'first');

CREATE TABLE keyless (n int, note text);
INSERT INTO keyless VALUES (1, 'twice'), (1, 'twice'), (2, NULL);

CREATE TABLE visits (id serial PRIMARY KEY);
INSERT INTO visits VALUES (DEFAULT), (DEFAULT);

CREATE TABLE people (id int PRIMARY KEY, email text);
INSERT INTO people VALUES (1, 'one@example.com');

CREATE TABLE accounts (id int PRIMARY KEY, balance int);
INSERT INTO accounts VALUES (1, 100);

CREATE TABLE logged (id int PRIMARY KEY);
INSERT INTO logged VALUES (1);
