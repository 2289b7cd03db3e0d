import psycopg

from tests.services.postgres import empty_database


def test_a_database_starts_empty_and_is_dropped_even_while_in_use(postgres_server):
    with empty_database(postgres_server) as url:
        connection = psycopg.connect(url)
        name = connection.info.dbname
        tables = connection.execute("select * from pg_tables where schemaname = 'public'")
        assert tables.fetchall() == []
    connection.close()
    with empty_database(postgres_server) as url, psycopg.connect(url) as other:
        assert (name,) not in other.execute("select datname from pg_database").fetchall()
