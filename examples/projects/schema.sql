-- A to-do app with one tenant. Sharing a project, with a user or a team, shares all below it.
create table users (id bigserial primary key, username text not null, password text not null);
create table team_members (team_id bigint not null, user_id bigint not null);

create table projects (id bigserial primary key, parent_id bigint, owner_id bigint not null, title text not null);
create index on projects (parent_id);
create index on projects (owner_id, id);

create table user_shares (project_id bigint not null, user_id bigint not null, primary key (user_id, project_id));
create table team_shares (project_id bigint not null, team_id bigint not null, primary key (team_id, project_id));

create table tasks (id bigserial primary key, project_id bigint not null, title text not null, done boolean not null default false);
create index on tasks (project_id, id);

-- Made-up people. Sam owns Home > Garden > Shed, and Alex and Lee are team 1.
insert into users (username, password) values ('sam', 'x'), ('alex', 'x'), ('lee', 'x');
insert into team_members values (1, 2), (1, 3);
insert into projects (parent_id, owner_id, title) values (null, 1, 'Home'), (1, 1, 'Garden'), (2, 1, 'Shed');
insert into tasks (project_id, title) values (1, 'Pay rent'), (3, 'Oil the mower');
