create table notes (id int primary key, home text, author text, meta json);
create table parts (id int primary key, home text, author text) partition by range (id);
create table low_parts partition of parts for values from (0) to (10);
create table high_parts partition of parts for values from (10) to (20);
create table people (id text primary key, home text);
create table shares (home text, person text, note int);
