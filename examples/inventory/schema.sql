-- A home inventory with cookie sessions. GET /api/self answers {"user": {"id": ..., "home": ...}}.
create table people (id uuid primary key, home text not null, name text not null, is_admin boolean not null default false);
create table sessions (token text primary key, person_id uuid not null references people on delete cascade);
create table crews (home text not null, crew text not null, person_id uuid not null references people on delete cascade);

create table rooms (id serial primary key, home text not null, path text not null);
create table room_shares (
    room_id integer not null references rooms on delete cascade,
    home text not null,
    crew text not null,
    can_edit boolean not null default false
);

create table items (
    room_id integer not null references rooms on delete cascade,
    shelf integer not null,
    name text not null,
    price numeric,
    unique (room_id, shelf)
);

-- Made-up people.
insert into people values
    ('00000000-0000-4000-8000-000000000001', 'maple', 'Sam', true),
    ('00000000-0000-4000-8000-000000000002', 'maple', 'Alex', false),
    ('00000000-0000-4000-8000-000000000003', 'birch', 'Kim', true);
insert into sessions select lower(name) || '-session', id from people;
insert into crews select home, 'kids', id from people where name = 'Alex';
insert into rooms (home, path) values ('maple', 'house/garage'), ('maple', 'house/study');
insert into room_shares values (1, 'maple', 'kids', true);
