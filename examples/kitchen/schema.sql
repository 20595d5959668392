-- A recipe app. A shopping entry has no household of its own: it is in its creator's.
create table spaces (id serial primary key, name text not null);

create table people (
    id serial primary key,
    space_id integer not null references spaces,
    household_id integer,
    name text not null,
    password_hash text not null,
    is_active boolean not null default true
);
create index on people (space_id, household_id);

create table shopping_entries (
    id serial primary key,
    space_id integer not null references spaces,
    created_by integer not null references people,
    food text not null,
    checked boolean not null default false
);

create table recipes (
    id serial primary key,
    space_id integer not null references spaces,
    created_by integer not null references people,
    title text not null,
    import_token text,
    deleted_at timestamptz
);

-- The app's ORM keeps this link, and deletes steps before their recipe.
create table steps (id serial primary key, recipe_id integer not null, instruction text not null);
create index on steps (recipe_id, id);

-- Made-up people.
insert into spaces (name) values ('Elm Street'), ('Harbour');
insert into people (space_id, household_id, name, password_hash) values
    (1, 1, 'Sam', 'x'), (1, 1, 'Alex', 'x'), (1, 2, 'Lee', 'x'), (2, 3, 'Kim', 'x');
